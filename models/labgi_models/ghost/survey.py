"""One pass over dense patterns, which keeps all that the checks and the correlation images need."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from labgi_models.compute import limit_torch, stop_if_cancelled
from labgi_models.errors import ModelError
from labgi_models.ghost.correlation import CorrelationSums, block_values
from labgi_models.ghost.measurement import RESIDENT_VALUES, DenseMeasurement, Shape, grid_within
from labgi_models.ghost.priors import cosines, stationary_prior

PROBE_MODES = 8
FINGERPRINTS = 2  # random vectors along each side
HELD_OUT_SHARE = 8  # the last eighth of the shots tests what the others predict
MOST_THREADS = 8  # more only wait for the disk


@dataclass(frozen=True)
class Survey:
    """Of N shots. All but the sums is on the CPU."""

    modes: Tensor  # (N, M): each pattern's coarsest cosine modes, the first being its total
    amplitudes: Tensor  # (M,): the prior's
    probes: Tensor | None  # (N, Q): the next finer modes, if the patterns have any
    quadrants: Tensor  # (N, 3): top less bottom, left less right, and both; on the scale of the total
    fingerprints: Tensor  # (N, 4): random projections, which tell one pattern from another
    halves: tuple[CorrelationSums, CorrelationSums]  # of alternate runs of shots
    held_out: CorrelationSums | None  # of the last shots, which are in neither half

    @cached_property
    def features(self) -> Tensor:
        """ΦK^½ (N, M)."""
        return (self.modes - self.modes.mean(0)) * self.amplitudes

    @property
    def seen(self) -> CorrelationSums:
        """The sums of all but the held-out shots."""
        return self.halves[0] + self.halves[1]

    @property
    def sums(self) -> CorrelationSums:
        """Those of every shot."""
        return self.seen + self.held_out if self.held_out else self.seen


class _Analyser(NamedTuple):
    rows: Tensor
    columns: Tensor
    picked: Tensor  # from their products: the modes, the quadrants, the fingerprints
    amplitudes: Tensor


@lru_cache(maxsize=16)
def _analyser(shape: Shape, count: int) -> _Analyser:
    prior = stationary_prior(grid_within(shape, 128**2))
    places = prior.order[:count] // prior.shape[1], prior.order[:count] % prior.shape[1]
    generator, sides = torch.Generator().manual_seed(0), []
    for length, place in zip(shape, places, strict=True):
        halves = (length / 2 - 0.5 - torch.arange(length)).sign()[None]
        random = torch.randn(FINGERPRINTS, length, generator=generator, dtype=torch.float32)
        sides.append(
            torch.cat(
                [cosines(length, int(place.max()) + 1), torch.cat([halves, random]).float() / length**0.5]
            )
        )
    rows, columns = sides
    table = torch.arange(len(rows) * len(columns)).view(len(rows), -1)
    half = -FINGERPRINTS - 1
    quadrants = table[[half, 0, half], [0, half, half]]
    picked = torch.cat([table[places], quadrants, table[half + 1 :, half + 1 :].flatten()])
    return _Analyser(rows, columns, picked, prior.variances[:count].sqrt())


def coarse_modes(measurement: DenseMeasurement, count: int) -> tuple[Tensor, Tensor]:
    """The patterns' coarsest modes (N, M) alone, and the prior's amplitudes, on the CPU."""
    analyser = _analyser(measurement.shape, count)
    modes = measurement.gather(lambda patterns: _analysed(analyser, patterns))
    return modes[:, : len(analyser.amplitudes)].cpu(), analyser.amplitudes


def _analysed(analyser: _Analyser, patterns: Tensor) -> Tensor:
    rows, columns, picked = (each.to(patterns.device) for each in analyser[:3])
    return (rows @ (patterns @ columns.T)).flatten(1).index_select(1, picked)


def survey(measurement: DenseMeasurement, modes: int, for_ngi: bool = False) -> Survey:
    """Read every pattern once, keeping this many modes of each."""
    count, analyser = len(measurement), _analyser(measurement.shape, modes + PROBE_MODES)
    seen = count - count // HELD_OUT_SHARE
    # Runs of shots go to one half, since neighbours share their speckle.
    runs = min(seen, 2 if count < 256 else 4 if count < 2048 else 12)
    edges = sorted({*(seen * number // runs for number in range(runs + 1)), count})
    results, abandoned = torch.empty(count, len(analyser.picked), dtype=torch.float32), threading.Event()

    def summed(start: int, stop: int) -> CorrelationSums:
        total = None
        for patterns, buckets in measurement[start:stop].blocks(block_values(measurement.pixels)):
            analysed = results[start : start + len(patterns)] = _analysed(analyser, patterns).cpu()
            if not analysed.isfinite().all():
                shot = measurement.numbers[start + int(analysed.isfinite().all(1).int().argmin())]
                raise ModelError(
                    f"The patterns hold NaN or infinite values, first at shot {int(shot)}. Leave it out."
                )
            part = CorrelationSums.of(patterns, buckets, for_ngi)
            total, start = part if total is None else total + part, start + len(patterns)
            if abandoned.is_set():
                break
        assert total is not None
        return total

    threads = min(torch.get_num_threads(), MOST_THREADS, count * measurement.pixels // RESIDENT_VALUES)
    if threads < 2 or measurement.buckets.device.type != "cpu":
        sums = [summed(*pair) for pair in pairwise(edges)]
    else:
        # A block is too small to share among cores. With a run of shots each, reading overlaps summing too.
        with ThreadPoolExecutor(threads, initializer=limit_torch, initargs=(1,)) as pool:
            try:
                sums = []
                for each in pool.map(summed, edges, edges[1:]):
                    stop_if_cancelled()
                    sums.append(each)
            finally:
                abandoned.set()  # so that Ctrl+C or an error need not wait for the rest of the run
    kept = min(modes, len(analyser.amplitudes))
    found, probes, quadrants, fingerprints = results.tensor_split(
        [kept, len(analyser.amplitudes), -(FINGERPRINTS**2)], 1
    )
    halves = sum(sums[2:runs:2], sums[0]), sum(sums[3:runs:2], sums[1])
    return Survey(
        found,
        analyser.amplitudes[:kept],
        probes - probes.mean(0) if probes.numel() else None,
        quadrants,
        fingerprints,
        halves,
        sums[runs] if seen < count else None,
    )
