"""The cycles of a repeated basis as video, made in batches that share their solver."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.data.measurement import Measurement
from labgi.ghost.inputs import MAX_IMAGE_VALUES
from labgi.ghost.options import Options
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction, for_viewing
from labgi_models.optics.bases import BasisPatterns
from labgi_models.optics.recognition import recognise_basis

BATCH_PIXELS = 2**18  # of the images that are made together


def reconstruct_cycles(measurement: Measurement, options: Options | None = None) -> Reconstruction:
    """One image for each whole cycle of a repeated Hadamard, Fourier or raster basis.

    The cycles count from the first shot. A lost reading is taken from the cycle before, as in a live run.

    Args:
        measurement: From `labgi.acquire`, `labgi.load_measurement` or a session, with one channel.
        options: The method, prior, lag and flaws. No motion is undone.

    Returns:
        A `Reconstruction` whose `values` are (T, H, W), on one scale and with one sign.

    Raises:
        LabgiError: If the patterns are not a basis that repeats.
    """
    options, patterns = replace(options or Options(), motion="none"), measurement.patterns
    basis = patterns if isinstance(patterns, BasisPatterns) else recognise_basis(patterns)
    if basis is None:
        raise LabgiError("Only a Hadamard, Fourier or raster basis has cycles, and these patterns are none.")
    if measurement.buckets.ndim > 1:
        raise LabgiError("These buckets have several channels. Make the cycles' images of one at a time.")
    clock = measurement.triggers - measurement.triggers[0]
    period, pixels = _period(basis, clock), basis.shape[1] * basis.shape[2]
    if (count := int(clock[-1] + 1) // period) * max(pixels, period) > MAX_IMAGE_VALUES:
        raise LabgiError(
            f"{count:,} cycles are past the limit of {MAX_IMAGE_VALUES:,} values in a result. "
            "Choose a range of the shots."
        )
    rows = clock < period
    first = Measurement(
        basis.take(np.flatnonzero(rows)), measurement.buckets[rows], clock[rows], lag=measurement.lag
    )
    paired = reconstruct_with(Options("lsq", motion="none", lag=options.lag, device=options.device), first)
    places, shown = np.unique(clock % period, return_index=True)
    readings = _by_cycle(measurement.buckets, clock - paired.lag, period, count)[places]
    options = replace(options, lag=0, flaws=replace(options.flaws, inverted=paired.inverted))
    results = [
        reconstruct_with(options, Measurement(basis.take(shown), part, places))
        for part in np.array_split(readings, min(count, -(-count * pixels // BATCH_PIXELS)), axis=1)
    ]
    values = np.concatenate([each.values.reshape(-1, *basis.image_shape) for each in results])
    errors = [each.std.reshape(-1, *basis.image_shape) for each in results if each.std is not None]
    lagged = [notice for notice in paired.notices if notice.code == "lag"]
    notices = {notice.code: notice for notice in (*lagged, *(n for each in results for n in each.notices))}
    return replace(
        results[0],
        values=values,
        image=for_viewing(values),
        std=np.concatenate(errors) if len(errors) == len(results) else None,
        has_signal=any(each.has_signal for each in results),
        fits=all(each.fits for each in results),
        notices=tuple(notices.values()),
        lag=paired.lag,
        outliers=(),
        shots=int((clock < count * period).sum()),
        first_trigger=int(measurement.triggers[0]),
        last_trigger=int(measurement.triggers[clock < count * period][-1]),
    )


def _period(basis: BasisPatterns, clock: NDArray[np.int64]) -> int:
    """The triggers after which every pattern comes again."""
    keys = np.column_stack([basis.index, basis.weight.real, basis.weight.imag]).round(9)
    names = np.unique(keys, axis=0, return_inverse=True)[1]
    order = np.argsort(names, kind="stable")
    gaps = np.diff(clock[order])[np.diff(names[order]) == 0]
    period = int(np.median(gaps)) if len(gaps) else int(clock[-1]) + 1
    expected = np.zeros(period, np.int64)
    expected[clock % period] = names
    if 2 * period > clock[-1] + 1 or (expected[clock % period] != names).any():
        raise LabgiError("These patterns do not repeat: a video needs two or more whole cycles in one order.")
    return period


def _by_cycle(
    buckets: NDArray[np.float64], clock: NDArray[np.int64], period: int, count: int
) -> NDArray[np.float64]:
    """(period, count). A gap takes the reading before it, or at the start the one after it."""
    table, is_inside = np.full((count, period), np.nan), (clock >= 0) & (clock < count * period)
    table.flat[clock[is_inside]] = buckets[is_inside]
    for rows in (table, table[::-1]):
        for before, row in pairwise(rows):
            np.copyto(row, before, where=~np.isfinite(row))
    return table.T
