"""Simulated benches to train on. A batch shares its patterns, as in the paper's batch group frame."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from labgi_models.errors import ModelError
from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.grids import NETWORK_GRID, working_grid
from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.ghost.priors import Prior, stationary_prior
from labgi_models.ghost.systems import DualSystem, Projection
from labgi_models.optics import bases
from labgi_models.optics.speckle import beam_profile, speckle
from labgi_models.training.recipe import Job

# A set of patterns costs more than a step, so POOL sets take turns, and each serves REUSE steps.
POOL, REUSE = 12, 6


@dataclass(frozen=True, slots=True)
class Conditions:
    """The range of benches that a network meets."""

    grids: tuple[tuple[int, int, int], ...]  # (side, fewest shots, most shots), each equally likely
    speckled: float  # the share of benches with speckle; the others have uniform random patterns
    noiseless: float  # the share of batches
    snr_db: tuple[float, float] = (8.0, 45.0)
    has_any_grid: bool = False  # so that a fixed set is met on the grid that a reconstruction will take


class _Bench:
    """One set of patterns, for batch after batch of buckets."""

    def __init__(self, patterns: Tensor, prior: Prior) -> None:
        self.patterns, self.prior = patterns, prior
        self._projection = Projection(DenseMeasurement.of(patterns, patterns.new_zeros(len(patterns))), prior)

    def problem(self, buckets: Tensor) -> Problem:
        return Problem.of_system(DualSystem(self._projection, buckets), self._projection, buckets)


class Benches:
    """A seeded stream of benches."""

    def __init__(self, job: Job, conditions: Conditions, stored: Prior | None) -> None:
        self._job, self._conditions, self._stored = job, conditions, stored
        self._numbered = lru_cache(POOL)(self._make)

    def at(self, step: int) -> _Bench:
        """The bench of a training step."""
        is_fixed = self._job.patterns is not None
        return self._numbered(0 if is_fixed else step // (POOL * REUSE) * POOL + step % POOL)

    def buckets(self, bench: _Bench, objects: Tensor, generator: torch.Generator) -> Tensor:
        """Noisy buckets (B, N) of objects (B, H, W)."""
        clean = objects.flatten(1) @ bench.patterns.flatten(1).T
        quiet, level = torch.rand(2, generator=generator).tolist()
        low, high = self._conditions.snr_db
        strength = 0 if quiet < self._conditions.noiseless else 10 ** (-(low + level * (high - low)) / 20)
        return clean + strength * clean.std(1, keepdim=True) * torch.randn(
            clean.shape, generator=generator
        ).to(clean)

    def _make(self, number: int) -> _Bench:
        generator, grids = self._job.generator(1, number), self._conditions.grids
        side, fewest, most = grids[number % len(grids)]
        size, kind, grain, width, row, column = torch.rand(6, generator=generator).tolist()
        count, shape, recorded = round(fewest * (most / fewest) ** size), (side, side), self._job.speckle
        if isinstance(fixed := self._job.patterns, bases.BasisPatterns):
            raise ModelError("Only the recipe my-bench can be tuned to a Hadamard, Fourier or raster set.")
        if fixed is not None:
            whole = DenseMeasurement.of(fixed, torch.zeros(len(fixed)))
            shape = working_grid(whole, NETWORK_GRID) if self._conditions.has_any_grid else shape
            patterns = whole.on_grid(shape).gather()
        elif recorded is not None:
            start = int(kind * max(0, len(recorded) - count))
            frames = recorded[start : start + count]
            patterns = DenseMeasurement.of(frames, torch.zeros(len(frames))).on_grid(shape).gather()
        elif kind < self._conditions.speckled:
            beam = beam_profile(shape, 0.55 * math.exp(1.2 * width), (0.35 + 0.3 * row, 0.35 + 0.3 * column))
            patterns = speckle(count, shape, (1.3 + 3.7 * grain) * side / 64, generator) * beam
        else:
            patterns = torch.rand(count, *shape, generator=generator)
        patterns = (patterns - patterns.mean(0)) / patterns.std()
        device = self._job.device
        return _Bench(patterns.to(device), (self._stored or stationary_prior(shape)).to(device))
