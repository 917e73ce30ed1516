"""Running a method on a preprocessed measurement, and checking its image on shots that it has not seen."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi.ghost.methods import METHODS, PRIORS
from labgi.ghost.options import Options
from labgi.ghost.preprocessing import Preprocessed
from labgi_models.ghost.bayes import Problem, bayes, least_squares
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.fit_check import FitCheck
from labgi_models.ghost.measurement import DenseMeasurement, Shape, grid_within, resampled, resamplers
from labgi_models.ghost.networks import SIDE, Trained, load_trained, run_network
from labgi_models.ghost.priors import Prior, stationary_prior
from labgi_models.ghost.systems import DIRECT_LIMIT, MAX_VALUES, dense_system
from labgi_models.ghost.tv import total_variation
from labgi_models.weights import shipped

# The working grid: pixels for each shot, which is more than they can fill, and the fewest pixels.
NETWORK_GRID, SOLVER_GRID = (8, SIDE**2), (32, 128**2)
GFNN_SHOTS = 1024  # longer runs are a batch of group frames, whose images are averaged
CHECKED_CHANNELS = 8
# `auto` spends time on rivals to the network only where the data say much more than its prior: from this
# many shots a pixel, or where noise costs under a tenth of the shots. A contest needs enough held-out shots.
RICH_SAMPLING, RICH_FREEDOM, CONTEST_SHOTS = 0.4, 0.9, 32
CONTEST_PIXELS = 256**2  # above it `tv` would take many seconds
# An image with no pixel under DARK of its peak takes this share from `bayes`. The share falls to nothing
# where DARK_GROUND of the pixels are that dark.
TEXTURE_SHARE, DARK, DARK_GROUND = 0.5, 0.03, 0.3
SMALLEST_SIDE = 16  # that the network was trained to see whole


@dataclass(frozen=True, slots=True)
class Estimate:
    """The images of one method."""

    images: Tensor  # (C, H, W), in the units of the preprocessed measurement
    method: str
    trained: Trained | None
    grid: Shape  # on which the method worked
    errors: Tensor | None = None  # (T, n): in predicting held-out buckets, for some of the channels


def weights_for(method: str, prior: str | Path, device: torch.device) -> Trained | None:
    """The weights that a method needs under a prior."""
    if METHODS[method].kind != "network" and (prior == "general" or not METHODS[method].takes_prior):
        return None
    if prior in PRIORS:
        return load_trained(shipped(f"{'covariance' if method == 'bayes' else method}-{prior}"), device)
    trained = load_trained(Path(prior), device)
    if _method_of(trained) != method:
        raise LabgiError(
            f"{prior} holds weights for {_method_of(trained)}, not {method}. Choose that method, or auto."
        )
    return trained


def _method_of(trained: Trained) -> str:
    return "bayes" if trained.architecture == "covariance" else trained.architecture


def _with_texture(sharp: Estimate, linear: Estimate) -> Estimate:
    """The network and `tv` flatten texture, which `bayes` keeps. Unless the ground is dark, mix the two."""
    images = sharp.images
    dark = float((images < DARK * images.amax((1, 2), keepdim=True)).double().mean())
    share = TEXTURE_SHARE * max(0, 1 - dark / DARK_GROUND)
    errors = (
        None if sharp.errors is None or linear.errors is None else sharp.errors.lerp(linear.errors, share)
    )
    return replace(sharp, images=images.lerp(linear.images, share), errors=errors)


class Estimator:
    """Runs methods on one measurement, which share what they can.

    A few channels are solved a second time in the same batch, blind to the held-out shots. That costs
    little, since the factorisations serve both.
    """

    def __init__(self, preprocessed: Preprocessed, options: Options) -> None:
        self._preprocessed, self._options, self._data = preprocessed, options, preprocessed.combined
        self._device = preprocessed.shots.buckets.device
        self.check = FitCheck(self._data, preprocessed.survey, CHECKED_CHANNELS)
        self._problems: dict[tuple[Prior, bool], Problem] = {}

    def best(self) -> Estimate:
        """The choice of `auto`: the network, unless a rival predicts the held-out buckets better."""
        prior, data = self._options.prior, self._data
        if prior not in PRIORS:
            return self.run(_method_of(load_trained(Path(prior), self._device)))
        methods = ["unrolled"]
        if prior == "general":
            methods = ["tv"] if min(data.shape) < SMALLEST_SIDE else ["unrolled", "tv"]
        if isinstance(data, Coefficients) and len(data) == data.pixels:
            if data.is_exact:
                return self.run("lsq")
            return _with_texture(self.run(methods[0]), self.run("bayes"))
        if self.check.shots < CONTEST_SHOTS or not self._is_rich():
            return self.run(methods[0])
        best, *others, linear = (self.run(method, is_contest=True) for method in (*methods, "bayes"))
        for other in others:
            best = other if self.check.prefers(other.errors, best.errors) else best
        # The buckets say nothing of what the patterns cannot resolve, where `bayes` is the weakest.
        if self.check.prefers(linear.errors, best.errors, decisively=True):
            return linear
        textured = _with_texture(best, linear)
        return best if self.check.prefers(best.errors, textured.errors) else textured

    def _is_rich(self) -> bool:
        data = self._data
        if len(data) >= RICH_SAMPLING * data.pixels:
            return data.pixels <= CONTEST_PIXELS
        is_basis = isinstance(data, Coefficients) or self._preprocessed.fit.run.is_heavy_tailed
        if is_basis or self._options.prior != "general":
            return False
        problem = self._problem(stationary_prior(self._grid(NETWORK_GRID)), is_checked=True)
        return float(problem.degrees_of_freedom.mean()) >= RICH_FREEDOM * len(data)

    def run(self, method: str, is_contest: bool = False) -> Estimate:
        """The images of one of labgi's own methods."""
        data, sign = self._data, self._preprocessed.sign
        trained = weights_for(method, self._options.prior, self._device)
        stored = trained.stored if trained else None
        if METHODS[method].kind == "correlation":
            return Estimate(sign * self._preprocessed.sums().image(method), method, None, data.shape)
        if isinstance(data, Coefficients) and method == "lsq":
            return Estimate(sign * data.plain_inverse, method, None, data.shape)
        if trained and method in ("unet", "dncnn"):
            return self._from_correlation(method, trained)
        if trained and method == "gfnn" and isinstance(data, DenseMeasurement):
            return self._in_group_frames(data, trained)
        # A basis is checked against its plain inverse exactly, so it holds shots out only for a contest.
        is_checked = is_contest or isinstance(data, DenseMeasurement)
        densities = {"lsq": (1, data.pixels), "tv": SOLVER_GRID, "bayes": SOLVER_GRID}
        prior = (stored or stationary_prior(self._grid(densities.get(method, NETWORK_GRID)))).to(self._device)
        if method == "lsq":
            batch, held_out = self.check.batch(sign)
            assert isinstance(batch, DenseMeasurement)
            images = least_squares(dense_system(batch, prior, held_out), prior)
        else:
            images = self._problem(prior, is_checked).solved_by(partial(self._solve, method, trained))
        images, errors = self.check.split(resampled(images, data.shape), sign, is_checked)
        if method == "tv":  # only now, since this spoils a little of its fit
            images = images.clamp_min(0)
        if isinstance(data, Coefficients) and method != "gfnn":
            images = sign * data.made_consistent(sign * images)
        return Estimate(images, method, trained, prior.shape, errors)

    def _solve(self, method: str, trained: Trained | None, problem: Problem) -> Tensor:
        if trained and METHODS[method].kind == "network":
            return run_network(problem, trained.network)
        return bayes(problem) if method == "bayes" else total_variation(problem, self._options.tv_weight)

    def _problem(self, prior: Prior, is_checked: bool) -> Problem:
        key = prior.to(self._device), is_checked
        if key not in self._problems:
            batch, held_out = self.check.batch(self._preprocessed.sign, is_checked)
            self._problems[key] = Problem.of(batch, prior, held_out)
        return self._problems[key]

    def _grid(self, density: tuple[int, int]) -> Shape:
        """One no finer than the shots can fill or than memory can hold, but that resolves a basis."""
        data = self._data
        wanted = max(density[1], density[0] * len(data))
        if isinstance(data, DenseMeasurement):
            return grid_within(data.shape, min(wanted, max(DIRECT_LIMIT, MAX_VALUES // len(data))))
        finest = (
            math.inf
            if data.basis.kind == "raster"
            else 1.5 * float((data.basis.half_periods.max(1) / data.shape).max())
        )
        wanted = int(min(data.pixels, max(wanted, data.pixels * finest**2)))
        return data.shape if 2 * wanted > data.pixels else grid_within(data.shape, wanted)

    def _from_correlation(self, method: str, trained: Trained) -> Estimate:
        shape = self._data.shape
        is_free = isinstance(self._data, Coefficients) and trained.stored is None
        grid = (shape[0] + shape[0] % 2, shape[1] + shape[1] % 2) if is_free else (SIDE, SIDE)
        rows, columns = resamplers(grid, shape, self._device)
        correlation = rows.T @ self.run("gi").images @ columns
        return Estimate(resampled(trained.network(correlation)[-1], shape), method, trained, grid)

    def _in_group_frames(self, data: DenseMeasurement, trained: Trained) -> Estimate:
        batch, _ = self.check.batch(self._preprocessed.sign, is_checked=False)
        assert isinstance(batch, DenseMeasurement)
        prior, work = trained.stored or stationary_prior((SIDE, SIDE)), batch.on_grid((SIDE, SIDE))
        groups = torch.arange(len(work)).tensor_split(-(-len(work) // GFNN_SHOTS))
        each = [
            Problem.of(work[shots], prior).solved_by(partial(run_network, network=trained.network))
            for shots in groups
        ]
        images = resampled(torch.stack(each).mean(0), data.shape)
        return Estimate(
            self.check.split(images, self._preprocessed.sign, is_checked=False)[0],
            "gfnn",
            trained,
            prior.shape,
        )
