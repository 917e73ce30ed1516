"""One motion model fitted to a stretch of a run, and then carried through the rest of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.linear_algebra import cholesky_factor, cholesky_solve
from labgi_models.ghost.measurement import spread_rows
from labgi_models.motion.adjustment import Adjustment, Layer, Step, Views, followed
from labgi_models.motion.blobs import Blobs, Blur
from labgi_models.motion.following import Follower
from labgi_models.motion.maps import AFFINE, BENDING, FIELD, SLIDE, STILL, MotionModel
from labgi_models.motion.merging import Warp
from labgi_models.motion.paths import GAIN, POSE, Path, Smoothness
from labgi_models.motion.shots import Shots
from labgi_models.motion.tracking import CANVAS, COARSE, finer, in_view, refine, track

STRETCH_KNOTS, STRETCH_SHOTS = 80, 6000  # the most that are fitted together with the object
LONGEST_GAP = 3.0  # in knots; the object is taken to stand still through the rest of a longer one
QUICK_SHOTS = 1000
DRAWS = 160  # from the path's posterior, which give its errors
MOVING = 50.0  # in χ²
JUMP_KNOTS = 4
TRAIL = 0.15  # of the peak
STILL_SPACING = 2.8  # of a background's blobs, in units


@dataclass(frozen=True)
class Stretch:
    """The shots of a run on which a model is tried, with a knot every `pace` shots."""

    run: Shots
    pace: float
    rows: Tensor
    first: int  # its first knot, among the run's

    @classmethod
    def of(cls, run: Shots, pace: float) -> Self:
        """The first stretch in which the object moves about as much as anywhere."""
        clock = knot_times(run.times, pace)[run.coarse]
        knots = int(clock[-1]) + 1
        count = max(-(-knots // STRETCH_KNOTS), min(knots // 12, -(-len(clock) // STRETCH_SHOTS)))
        edges = [knots * number // count for number in range(count + 1)]
        parts = [
            run.coarse[slice(*pair)] for pair in pairwise(torch.searchsorted(clock, torch.tensor(edges)))
        ]
        changes = torch.tensor(
            [run.quick_fit(part).change if count > 1 and len(part) else 0 for part in parts]
        )
        chosen = int((changes >= changes.max() / 2).int().argmax())
        return cls(run, pace, parts[chosen][spread_rows(len(parts[chosen]), STRETCH_SHOTS)], edges[chosen])

    @cached_property
    def clock(self) -> Tensor:
        """The time of each of the run's shots, in knots."""
        return knot_times(self.run.times, self.pace)

    def blur(self, spacing: float) -> Blur:
        """For blobs of this spacing."""
        return Blur(self.run.measurement.shape, spacing, self.run.mean_pattern)

    def views(self, spacing: float) -> Views:
        """Its shots, for blobs of this spacing."""
        part = self.run.measurement[self.rows]
        return Views(self.blur(spacing).of(part), part.buckets[0].cpu(), self.clock[self.rows] - self.first)

    @cached_property
    def coarse(self) -> Views:
        """The views for tracking."""
        return self.views(COARSE)

    @cached_property
    def at_rest(self) -> Adjustment:
        """The fit of a still object, under a slow background and gain."""
        path = Path.at_rest(STILL).until(float(self.coarse.times[-1]))
        layers = (Layer.unknown(in_view(path, self.run.measurement.shape, COARSE)),)
        first = Adjustment(self.coarse, path, layers, 0.1)
        step = first.solved(Smoothness.of(STILL))
        return Adjustment(self.coarse, step.path, layers, step.noise)

    @cached_property
    def change(self) -> float:
        """The variance of the changing image that a still object leaves unexplained."""
        return self.change_after(self.at_rest)

    @cached_property
    def noise(self) -> float:
        """The variance of all that it leaves."""
        layer, step = self.at_rest.layers[0], self.at_rest.solved(Smoothness.of(STILL))
        narrowed = Adjustment(self.coarse, step.path, (layer.on(layer.blobs),), step.noise)
        return narrowed.solved(Smoothness.of(STILL)).noise

    def change_after(self, fit: Adjustment) -> float:
        """The variance that a changing image leaves in a fit's residual."""
        slopes = fit.slopes(BENDING)
        return self.run.change(self.rows, fit.residual, slopes[:, GAIN], slopes[:, POSE:])

    def tracked(self, model: MotionModel, is_layered: bool = False, start: Path | None = None) -> "FreePath":
        """A rough fit. Over a background, it follows what the still object leaves unexplained."""
        views, shape = self.coarse, self.run.measurement.shape
        if is_layered:
            scale = float(self.at_rest.residual.std())
            views = replace(views, buckets=self.at_rest.residual / scale)
        path, layer, noise = track(views, start or Path.at_rest(model), shape)
        layers: tuple[Layer, ...] = (layer,)
        if is_layered:
            path = replace(path, knots=torch.cat([self.at_rest.path.knots, path.knots[:, POSE:]], 1))
            # The object left a faint trail in the still image, and so a negative one here.
            layer = replace(layer, heights=layer.heights * scale).on(layer.blobs, TRAIL)
            layers, noise = (layer, self.at_rest.layers[0]), noise * scale**2
        smoothness = Smoothness.of(model)
        return FreePath(
            self, *refine(self.coarse, path, layers, noise, smoothness, 3 if is_layered else 1, False)
        )


def lit_points(run: Shots, warp: Warp) -> Tensor:
    """Where an object of known poses has light in its picture."""
    rows = run.coarse[spread_rows(len(run.coarse), QUICK_SHOTS)]
    part, poses, spacing = run.measurement[rows], warp.poses.at(run.times[rows]), 1.5 * COARSE
    base = warp.poses.at(run.times.new_tensor([warp.base]))
    lattice = Blobs.filling(CANVAS * 1.25, spacing).points
    places = AFFINE.forward(poses, AFFINE.inverse(base, lattice)[0])
    light = Blur(part.shape, spacing, run.mean_pattern).of(part).at(places).light
    power = light.square().sum(0)
    is_seen = power > 0.02 * power.max()
    blobs, light = Blobs(lattice[is_seen], spacing), light[:, is_seen] - light[:, is_seen].mean(0)
    gram = light.T @ light
    gram += blobs.precision * (0.1 * (gram * blobs.correlation).sum() / len(light) + 1e-20)
    heights = cholesky_solve(cholesky_factor(gram, 1e-9), part.buckets.cpu().float() @ light)[0]
    return Layer(blobs, heights, heights).lit


def knot_times(times: Tensor, pace: float) -> Tensor:
    """Times in shots as times in knots, from 0."""
    return (times.diff(prepend=times[:1]) / pace).clamp_max(LONGEST_GAP).cumsum(0)


@dataclass(frozen=True)
class FreePath:
    """A model's fit to a stretch."""

    stretch: Stretch
    fit: Adjustment
    step: Step
    smoothness: Smoothness

    @property
    def name(self) -> str:
        """Of its model, as the user knows it."""
        return "layers" if len(self.fit.layers) > 1 else self.step.path.model.name

    @cached_property
    def change(self) -> float:
        """The variance of the changing image that it leaves unexplained."""
        return self.stretch.change_after(self.fit)

    @property
    def moves(self) -> bool:
        """Whether the path differs decisively from standing still, by Wald's test."""
        knots = self.step.path.knots
        strays = functional.pad((knots - knots[1:-1].mean(0))[:, POSE:], (POSE, 0))
        return (
            float((strays.flatten() @ self.step.factor).square().sum()) > MOVING + len(self.step.factor) / 8
        )

    @property
    def jumps(self) -> bool:
        """Whether it covers most of its way at once."""
        path = self.step.path
        steps = (path.knots[1:-1, POSE:].diff(dim=0) * path.model.reach).norm(dim=1)
        return len(steps) > 2 * JUMP_KNOTS and bool(
            steps.unfold(0, JUMP_KNOTS, 1).sum(1).max() > steps.sum() / 2
        )

    @property
    def fills_field(self) -> bool:
        """Whether the moving object has light in half the field or more."""
        layer, (height, width) = self.fit.layers[0], self.stretch.run.measurement.shape
        return (
            len(layer.lit) * layer.blobs.spacing**2 > FIELD**2 * min(height, width) / max(height, width) / 2
        )

    def refined(self) -> Self:
        """On finer blobs."""
        path, (moving, *still), shape = self.step.path, self.fit.layers, self.stretch.run.measurement.shape
        moving = finer(moving, path, shape, *[250] * len(still))
        blobs = in_view(Path.at_rest(STILL), shape, max(STILL_SPACING, moving.blobs.spacing))
        layers = moving, *(each.on(blobs) for each in still)
        if path.model == SLIDE:
            layers, path = _about_middle(layers, path)
        views = self.stretch.views(moving.blobs.spacing if not still else blobs.spacing)
        return type(self)(
            self.stretch, *refine(views, path, layers, self.step.noise / 3, Smoothness.of(path.model), 5)
        )

    def under(self, model: MotionModel) -> Self:
        """Fitted again, with more parameters or fewer."""
        path, smoothness = self.step.path.under(model), Smoothness.of(model)
        return type(self)(
            self.stretch, *refine(self.fit.views, path, self.fit.layers, self.step.noise, smoothness, 5)
        )

    def whole(self) -> tuple[Follower, Tensor] | None:
        """The path through the whole run, and errors (K, size, DRAWS) of its knots. None if it is lost."""
        stretch, path = self.stretch, self.step.path
        layers = tuple(replace(each, blobs=replace(each.blobs)) for each in self.fit.layers)
        follower = Follower(path, layers, self.step.noise, stretch.blur(layers[-1].blobs.spacing))
        errors, rows = _draws(self.step), stretch.run.coarse
        times, knots = stretch.clock[rows] - stretch.first, len(path.knots) - 3
        # Backwards is forwards with the knots and the shots reversed.
        for is_back, part in ((True, rows[times < 0].flip(0)), (False, rows[times >= knots])):
            if not len(part):
                continue
            path, clock = follower.path, stretch.clock[part] - (stretch.first if is_back else 0)
            if is_back:
                path, errors, clock = (
                    replace(path, knots=path.knots.flip(0)),
                    errors.flip(0),
                    knots - 1e-9 - clock,
                )
            if (carried := self._carried(replace(follower, path=path), errors, part, clock)) is None:
                return None
            path, errors = carried
            if is_back:
                path = path.until(knots + stretch.first - 1)
                path, errors = (
                    replace(path, knots=path.knots.flip(0)),
                    _until(errors, len(path.knots)).flip(0),
                )
            follower = replace(follower, path=path)
        path = follower.path.until(float(stretch.clock[-1]))
        return replace(follower, path=path), _until(errors, len(path.knots))[:, POSE:]

    def _carried(
        self, follower: Follower, errors: Tensor, rows: Tensor, times: Tensor
    ) -> tuple[Path, Tensor] | None:
        measurement = self.stretch.run.measurement
        edges = torch.searchsorted(times, torch.arange(int(times[0]), int(times[-1]) + 1, STRETCH_KNOTS // 2))
        for part in torch.arange(len(rows)).tensor_split(edges[1:]):
            part = part[spread_rows(len(part), STRETCH_SHOTS)]
            numbers, order = rows[part].sort()
            views = follower.views(measurement[numbers], times[part][order])
            views = views if order[0] == 0 else views[order]
            if (later := follower.after(views)) is None:
                return None
            step = followed(views, later.path, later.layers[0], later.noise, self.smoothness, held=1)
            follower, new = replace(later, path=step.path), _draws(step)
            errors = torch.cat([_until(errors, len(step.path.knots) - len(new)), new])
        return follower.path, errors


def _until(errors: Tensor, count: int) -> Tensor:
    return errors[torch.arange(count).clamp_max(len(errors) - 1)]


def _draws(step: Step) -> Tensor:
    """(K, POSE + size, DRAWS): errors that the knots which a step fitted may have."""
    generator = torch.Generator().manual_seed(len(step.path.knots))
    normal = torch.randn(len(step.factor), DRAWS, generator=generator, dtype=torch.float64)
    draws: Tensor = torch.linalg.solve_triangular(step.factor.T, normal, upper=True)
    return draws.view(-1, step.path.knots.shape[1], DRAWS)


def _about_middle(layers: tuple[Layer, ...], path: Path) -> tuple[tuple[Layer, ...], Path]:
    """The same slide, with the object's plane counted from its own middle, about which it may then turn."""
    moving, middle = layers[0], layers[0].middle
    knots = path.knots + path.knots.new_tensor([0, 0, middle.real, middle.imag])
    moved = replace(moving, blobs=replace(moving.blobs, points=moving.blobs.points - middle))
    return (moved, *layers[1:]), replace(path, knots=knots)
