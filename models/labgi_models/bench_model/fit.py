"""One bench, fitted to a run: the likelihood under which all its parts compete."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from labgi_models.bench_model.light import GroupLight, Light, LowRankLight
from labgi_models.bench_model.response import Response
from labgi_models.bench_model.run import Run, paired
from labgi_models.bench_model.series import cosine_columns, spans
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.likelihood import DECISIVE

# The log likelihood that one more parameter must gain. A dozen parts are tried, and clean data must pass
# them all 99 times in 100.
NEEDED = 8.0
SMALLEST_FLAW = 3e-4  # of the buckets' deviation; less is rounding
GREY_ROUNDING = 1e-3  # of the largest reading: what 8 bits leave of a fringe's mean
MOST_GAPS = 48  # in the light, whose echoes in a filter each get a column


@dataclass(frozen=True, eq=False)
class Bench:
    """The parts that were admitted. Every tensor is (N,), along the buckets."""

    lags: Tensor
    spikes: Tensor
    clipped: Tensor
    blocked: Tensor
    keeps_clipped: bool = False  # in strong noise a clipped reading is better than none
    drift: int = 0  # how many cosines describe it
    steps: tuple[int, ...] = ()  # the first row after each
    hums: tuple[float, ...] = ()  # in cycles a shot
    monitor: bool = False
    gamma: Tensor | None = None  # what the fringes' second harmonic would add to each reading
    response: Response = field(default_factory=Response)
    gain_follows: tuple[str, ...] = ()  # parts of the background, or "time"
    gain: Tensor | None = None
    variance: Tensor | None = None  # of each reading's noise, in proportion

    @classmethod
    def ideal(cls, count: int, lag: int) -> "Bench":
        """A bench with nothing but a gain, an offset, white noise and this lag."""
        none = torch.zeros(count, dtype=torch.bool)
        return cls(torch.full((count,), lag), none, none, none)


class Proposal(NamedTuple):
    """A better bench, and the log likelihood that it gains beyond what it needs."""

    surplus: float
    bench: Bench


_OF_THE_LIGHT = {"lags", "spikes", "clipped", "blocked", "keeps_clipped", "response", "gain", "variance"}


class BenchFit:
    """The background that fits best under a bench, with the image marginalised out."""

    def __init__(
        self, run: Run, bench: Bench, light: Light | None = None, guess: Tensor | None = None
    ) -> None:
        self.run, self.bench = run, bench
        self.source, self.is_paired = paired(run.triggers, bench.lags)
        self.used = self.is_paired & run.readable & ~bench.spikes & ~bench.blocked
        if not bench.keeps_clipped:
            self.used &= ~bench.clipped
        self.weights = self.used.double() if bench.variance is None else self.used / bench.variance
        self.gain = torch.ones_like(self.weights) if bench.gain is None else bench.gain
        kind = GroupLight if run.is_grouped else LowRankLight
        self.light = light or kind(run, self.source, self.weights, self.gain * self.is_paired, bench.response)
        self.parts = dict(self._parts())
        self.columns = torch.cat([self.filtered(name, part) for name, part in self.parts.items()], 1)
        readings = run.buckets[:, None]
        self.background = guess[:, None] if guess is not None else readings[self.used].median()
        for _ in range(1 if self.columns.shape[1] == 1 else self.light.passes):
            self.light = self.light.adapted(readings - self.background, self.columns)
            self._whitened = self.light.whiten(self.columns)
            self._factor = self._factorised(self._whitened, self.columns)
            self.sizes = self.solve(readings)
            self.background = self.columns @ self.sizes
        self.background = self.background[:, 0]
        self.cleaned = run.buckets - self.background
        self.whitened = self.light.whiten(self.cleaned[:, None])[:, 0]
        self.freedom = max(1, self.light.freedom - self.columns.shape[1])
        self.least_noise = SMALLEST_FLAW * float(self.cleaned[self.used].square().mean().sqrt()) + 1e-30
        if run.basis is not None and run.basis.kind == "fourier":
            self.least_noise = max(
                self.least_noise, GREY_ROUNDING * float(self.cleaned[self.used].abs().max())
            )
        self.misfit = float(self.whitened.square().sum()) + self.freedom * self.least_noise**2

    def changed(self, bench: Bench | None = None, **changes: Any) -> "BenchFit":
        """The fit of another bench, which shares what it can with this one."""
        bench = replace(bench or self.bench, **changes)
        same = all(getattr(bench, name) is getattr(self.bench, name) for name in _OF_THE_LIGHT)
        return BenchFit(self.run, bench, self.light if same else None, self.background)

    def _parts(self) -> Iterator[tuple[str, Tensor]]:
        """The columns of the background, by the part that they describe."""
        run, bench = self.run, self.bench
        rows = torch.arange(len(run))[:, None]
        yield "offset", torch.ones_like(run.buckets)[:, None]
        if bench.drift:
            yield "drift", cosine_columns(run.clock, bench.drift)
        if bench.steps:
            yield "steps", (rows >= torch.tensor(bench.steps)).double()
        if bench.hums:
            yield "hum", torch.cat([hum_columns(run.clock, each) for each in bench.hums], 1)
        if bench.monitor and run.monitor is not None:
            yield "monitor", run.monitor[:, None]
        if bench.gamma is not None:
            yield "gamma", bench.gamma[:, None]
        if bench.response:
            yield from self._memories()

    def _memories(self) -> Iterator[tuple[str, Tensor]]:
        """What a filter remembers: how it began, and each time that the light went out."""
        rows, bench = torch.arange(len(self.run))[:, None], self.bench
        yield "start", torch.cat([rows >= 0, rows == 0], 1).double()
        # Groups undo the filter, which brings each gap back to its own shots.
        gaps = (
            []
            if self.run.is_grouped
            else spans(bench.blocked) + [(row, row + 1) for row in bench.spikes.nonzero()[:, 0].tolist()]
        )
        if gaps:
            starts, stops = torch.tensor(gaps[:MOST_GAPS]).T
            yield "echoes", ((rows >= starts) & (rows < stops)).double()

    def filtered(self, name: str, columns: Tensor) -> Tensor:
        """Columns of the background as the detector passes them on."""
        return columns if name == "offset" else self.bench.response.apply(columns)

    def sizes_of(self, name: str) -> Tensor:
        """Those of one part's columns; none if it was not admitted."""
        sizes = self.sizes[:, 0].split([part.shape[1] for part in self.parts.values()])
        result: Tensor = dict(zip(self.parts, sizes, strict=True)).get(name, self.sizes[:0, 0])
        return result

    def curve(self, name: str) -> Tensor:
        """(N,): one part of the background, before the detector."""
        return self.parts.get(name, self.columns[:, :0]) @ self.sizes_of(name)

    def _factorised(self, whitened: Tensor, columns: Tensor) -> Tensor:
        # The ridge keeps at zero whatever the image could explain as well.
        ridge = self.light.ridge * columns.square().sum(0) + 1e-30
        factor: Tensor = torch.linalg.cholesky_ex(whitened.T @ whitened + ridge.diag()).L
        return factor

    def solve(self, readings: Tensor) -> Tensor:
        """The sizes (K, C) of the background's columns in readings (N, C)."""
        return self._solve_whitened(self.light.whiten(readings))

    def _solve_whitened(self, whitened: Tensor) -> Tensor:
        return torch.cholesky_solve(self._whitened.T @ whitened, self._factor)

    def unexplained(self, columns: Tensor) -> Tensor:
        """Whitened columns (N, K), less what the background could take of them."""
        whitened = self.light.whiten(columns)
        return whitened - self._whitened @ self._solve_whitened(whitened)

    @cached_property
    def evidence(self) -> float:
        """The log marginal likelihood, less a cost for each part. It compares fits of the same readings."""
        bench, dimensions = self.bench, self.light.freedom
        parts = len(bench.steps + bench.hums + bench.gain_follows) + sum(
            map(bool, bench.response.shares.values())
        )
        parts += bool(bench.drift) + bench.monitor + (bench.gamma is not None)
        cost = DECISIVE * parts + self.columns.shape[1] / 2 + bench.drift / 2
        return -0.5 * (dimensions * math.log(self.misfit) + self.light.log_determinant) - cost

    @property
    def noise(self) -> float:
        """The deviation of a reading from what the others predict for it."""
        return float(
            self.left_out_residual[self.used & (self.light.leverage < 1 - 1e-6)].square().mean().sqrt()
        )

    @property
    def is_plain(self) -> bool:
        """Whether the bench changes no reading, but at most pairs them anew and leaves some out."""
        return len(self.parts) == 1 and self.bench.gain is None and self.bench.variance is None

    @cached_property
    def predicts(self) -> bool:
        """Whether other shots say anything about a reading. In a basis without partners, none do."""
        if isinstance(self.light, GroupLight):
            return self.light.groups.spare >= int(self.used.sum()) / 4
        return not self.run.is_heavy_tailed

    @property
    def partners_agree(self) -> bool:
        """Whether groups differ from each other decisively more than their own members do: an F test."""
        if not isinstance(self.light, GroupLight) or not self.predicts:
            return False
        groups, signal = self.light.groups, self.signal - self.signal[self.used].mean()
        slots, spare = int(groups.is_measured.sum()), max(1, groups.spare - self.columns.shape[1])
        between, within = (float(self.weights @ each.square()) for each in (signal, self.residual))
        return between / slots > (1.3 + 8 * math.sqrt(2 / slots + 2 / spare)) * within / spare

    @cached_property
    def coefficients(self) -> Coefficients:
        """Those that a basis measured."""
        assert isinstance(self.light, GroupLight)
        return self.light.coefficients(self.cleaned[:, None])

    @cached_property
    def pattern_light(self) -> Tensor:
        """(N,): the light that each pattern is expected to give, about the mean."""
        return self.light.estimate(self.cleaned[:, None])[:, 0]

    @cached_property
    def signal(self) -> Tensor:
        """(N,): the same along the buckets and times the gain, before the detector."""
        return self.pattern_light[self.source] * self.gain * self.is_paired

    @cached_property
    def about_signal(self) -> Tensor:
        """(N,): `cleaned`, on the level of `signal`. The offset holds the mean light of the shots in use."""
        if self.run.is_grouped:
            return self.cleaned
        return self.cleaned + self.weights @ self.bench.response.apply(self.signal) / self.weights.sum()

    @cached_property
    def residual(self) -> Tensor:
        """(N,): each reading less its prediction."""
        response = self.bench.response
        if self.run.is_grouped and response:
            residual = response.undo(self.cleaned) - self.signal
            return torch.where(self.used, response.apply(residual * self.used), residual)
        # An echo may explain the very reading that caused it.
        return self.about_signal - response.apply(self.signal) + self.curve("echoes") * self.bench.spikes

    @cached_property
    def left_out_residual(self) -> Tensor:
        """(N,): each reading less what the others predict for it."""
        return self.residual / (1 - self.light.leverage).clamp_min(1e-6)

    @cached_property
    def probes(self) -> Tensor | None:
        """(N, Q): whitened light from detail that the image leaves out, each of unit norm."""
        if self.run.probes is None or self.run.is_grouped:
            return None
        probes = self.bench.response.apply(self.run.probes[self.source].double())
        return torch.nn.functional.normalize(self.unexplained(probes), dim=0)

    def gains(self, columns: Tensor, nested: bool = True) -> Tensor:
        """(K,): the log likelihood gained by the first 1, 2, ... columns (N, K), or else by each alone."""
        whitened, counts = self.unexplained(columns), torch.ones(columns.shape[1], dtype=torch.float64)
        targets = (
            self.whitened[:, None]
            if self.probes is None
            else torch.cat([self.whitened[:, None], self.probes], 1)
        )
        if nested:
            along = torch.linalg.solve_triangular(
                self._factorised(whitened, columns), whitened.T @ targets, upper=False
            )
            explained, counts = along.square().cumsum(0), counts.cumsum(0)
        else:
            norms = whitened.square().sum(0) + self.light.ridge * columns.square().sum(0) + 1e-30
            explained = (whitened.T @ targets).square() / norms[:, None]
        share = explained[:, 0] / self.misfit
        if self.probes is not None:
            # Patterns that resemble their neighbours in time make unmodelled detail look like a flaw.
            chance = explained[:, 1:].mean(1) * self.freedom / counts
            share = share / chance.clamp_min(1)
        result: Tensor = -0.5 * self.freedom * (1 - share).clamp_min(1e-12).log()
        return result

    def regression(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """The size (K,) of each of these further columns, and its standard deviation."""
        whitened = self.unexplained(columns)
        covariance = torch.cholesky_inverse(self._factorised(whitened, columns))
        sizes = covariance @ (whitened.T @ self.whitened)
        left = max(self.misfit - float(sizes @ (whitened.T @ self.whitened)), 1e-6 * self.misfit)
        return sizes, (covariance.diagonal() * left / self.freedom).sqrt()


def hum_columns(clock: Tensor, cycles_per_shot: float) -> Tensor:
    """(N, 4): a cosine and a sine, and each times a ramp, which takes up an error in the frequency."""
    phase, ramp = 2 * math.pi * cycles_per_shot * clock.double(), 2 * clock.double() / clock[-1] - 1
    return torch.stack([phase.cos(), phase.sin(), ramp * phase.cos(), ramp * phase.sin()], 1)
