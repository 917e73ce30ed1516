"""Running a method on a preprocessed measurement, and checking its image on shots that it has not seen."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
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
from labgi_models.ghost.grids import NETWORK_GRID, SOLVER_GRID, working_grid
from labgi_models.ghost.measurement import DenseMeasurement, Shape, resampled, resamplers
from labgi_models.ghost.networks import SIDE, Trained, images_and_std, load_trained, run_network
from labgi_models.ghost.pixel_errors import gaussian_std, on_pixels
from labgi_models.ghost.priors import Prior, stationary_prior
from labgi_models.ghost.systems import dense_system
from labgi_models.ghost.tv import total_variation
from labgi_models.weights import shipped

GFNN_SHOTS = 1024  # longer runs are a batch of group frames, whose images are averaged
CHECKED_CHANNELS = 8
CONTEST_SHOTS = 32  # held out, from which two methods can be compared
LESSER_NOISE = (0.2, 0.0)  # the shares of a guessed noise that are tried in its place
DETERMINED = 0.995  # where the shots fix this share of the pixels' values, a network has nothing to add

_is_hurried = ContextVar("is_hurried", default=False)


@dataclass(frozen=True, slots=True)
class Estimate:
    """The images of one method."""

    images: Tensor  # (C, H, W), in the units of the preprocessed measurement
    method: str
    trained: Trained | None
    grid: Shape  # on which the method worked
    errors: Tensor | None = None  # (T, n): in predicting held-out buckets, for some of the channels
    std: Tensor | None = None  # (C, H, W): the error of each pixel, where the method states one


@contextmanager
def hurried(is_hurried: bool = True) -> Iterator[None]:
    """Within it, this thread's reconstructions take the smaller network, as those of a live run do."""
    token = _is_hurried.set(is_hurried)
    try:
        yield
    finally:
        _is_hurried.reset(token)


def weights_for(
    method: str, prior: str | Path, device: torch.device, is_quick: bool = False
) -> Trained | None:
    """The weights that a method needs under a prior. `is_quick` takes a smaller network, if any."""
    if METHODS[method].kind != "network" and (prior == "general" or not METHODS[method].takes_prior):
        return None
    if is_quick and (method, prior) == ("unrolled", "general"):
        return load_trained(shipped("unrolled-quick"), device)
    if prior in PRIORS:
        return load_trained(shipped(f"{'covariance' if method == 'bayes' else method}-{prior}"), device)
    trained = load_trained(Path(prior), device)
    if trained.method != method:
        raise LabgiError(
            f"{prior} holds weights for {trained.method}, not {method}. Choose that method, or auto."
        )
    return trained


class Estimator:
    """Runs methods on one measurement, which share what they can.

    A few channels are solved a second time in the same batch, blind to the held-out shots. That costs
    little, since the factorisations serve both.
    """

    def __init__(
        self, preprocessed: Preprocessed, options: Options, data: Coefficients | None = None
    ) -> None:
        """`data` stands in for the measurement's own coefficients."""
        self._preprocessed, self._options, self._data = preprocessed, options, data or preprocessed.combined
        self._device = preprocessed.shots.buckets.device
        self.check = FitCheck(self._data, preprocessed.survey, CHECKED_CHANNELS)
        self._problems: dict[tuple[Prior, bool], Problem] = {}

    def best(self) -> Estimate:
        """The choice of `auto`: the network, unless `bayes` predicts held-out buckets decisively better."""
        prior, data = self._options.prior, self._data
        if prior not in PRIORS:
            return self.run(load_trained(Path(prior), self._device).method)
        if isinstance(data, Coefficients):
            if data.is_noise_guessed and self.check.shots:
                return self._with_best_noise(data)
            return self.run("lsq" if len(data) == data.pixels and data.is_exact else "unrolled")
        if prior != "general" or self.check.shots < CONTEST_SHOTS:
            return self.run("unrolled")
        problem = self._problem(stationary_prior(working_grid(data, NETWORK_GRID)), is_checked=True)
        if problem.degrees_of_freedom.min() > DETERMINED * data.pixels:
            return self.run("bayes")
        network = self.run("unrolled")
        # The network began from a linear image. Only where it did not improve on that is there a contest.
        _, errors = self.check.split(resampled(problem.mean, data.shape), self._preprocessed.sign, True)
        if self.check.prefers(network.errors, errors):
            return network
        linear = self.run("bayes")
        return linear if self.check.prefers(linear.errors, network.errors, decisively=True) else network

    def _with_best_noise(self, data: Coefficients) -> Estimate:
        """A chart's fine bars look like noise in the spectrum. Unlike noise, they can be predicted."""
        best = self.run("unrolled", is_contest=True)
        for share in LESSER_NOISE:
            quieter = Estimator(
                self._preprocessed, self._options, data.with_values(data.values, share * data.noise)
            )
            if not self.check.prefers(
                (rival := quieter.run("unrolled", is_contest=True)).errors, best.errors
            ):
                break
            best = rival
        return best

    def run(self, method: str, is_contest: bool = False) -> Estimate:
        """The images of one of labgi's own methods."""
        data, sign = self._data, self._preprocessed.sign
        trained = weights_for(method, self._options.prior, self._device, _is_hurried.get())
        stored = trained.stored if trained else None
        if METHODS[method].kind == "correlation":
            return Estimate(sign * self._preprocessed.sums().image(method), method, None, data.shape)
        if isinstance(data, Coefficients) and method == "lsq":
            return Estimate(sign * data.plain_inverse, method, None, data.shape, std=data.plain_std)
        if trained and method in ("unet", "dncnn"):
            return self._from_correlation(method, trained)
        if trained and method == "gfnn" and isinstance(data, DenseMeasurement):
            return self._in_group_frames(data, trained)
        # A basis is checked against its plain inverse exactly, so it holds shots out only for a contest.
        is_checked = is_contest or isinstance(data, DenseMeasurement)
        densities = {"lsq": (1, data.pixels), "tv": SOLVER_GRID, "bayes": SOLVER_GRID}
        grid = working_grid(data, densities.get(method, NETWORK_GRID))
        prior = (stored or stationary_prior(grid)).to(self._device)
        if method == "lsq":
            batch, held_out = self.check.batch(sign)
            assert isinstance(batch, DenseMeasurement)
            solved = least_squares(dense_system(batch, prior, held_out), prior)[:, None]
        else:
            solved = self._problem(prior, is_checked).solved_by(partial(self._solve, method, trained))
        images, errors = self.check.split(resampled(solved[:, 0], data.shape), sign, is_checked)
        if method == "tv":  # only now, since this spoils a little of its fit
            images = images.clamp_min(0)
        std = (
            self.check.own(on_pixels(solved[:, 1], solved[:, 0], data.shape))
            if solved[:, 1:].numel()
            else None
        )
        if isinstance(data, Coefficients) and method != "gfnn":
            drawn, images = images, sign * data.made_consistent(sign * images)
            std = None if std is None else std.hypot((images - drawn).float())
        return Estimate(images, method, trained, prior.shape, errors, std)

    def _solve(self, method: str, trained: Trained | None, problem: Problem) -> Tensor:
        """(B, 2, h, w): the images and their errors; or (B, 1, h, w) where the method states none."""
        if method == "bayes":
            posterior = bayes(problem)
            return torch.stack([posterior.images, gaussian_std(problem, posterior)], 1)
        if trained is None:
            return total_variation(problem, self._options.tv_weight)[:, None]
        if method == "gfnn":
            return run_network(problem, trained.network)[:, None]
        return images_and_std(problem, trained.network)

    def _problem(self, prior: Prior, is_checked: bool) -> Problem:
        key = prior.to(self._device), is_checked
        if key not in self._problems:
            batch, held_out = self.check.batch(self._preprocessed.sign, is_checked)
            self._problems[key] = Problem.of(batch, prior, held_out)
        return self._problems[key]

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
