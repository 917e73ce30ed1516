"""How well one way of reading a file explains its numbers, as a log Bayes factor over "they mean nothing".

Under a wrong layout the readings of a basis are still the exact coefficients of something, and the bench
model would bend to fit them. So every layout is held to one plain model, against one null: repeats and
inverses agree, and what they agree on is an image, whose detail falls from coarse to fine.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labgi.files.interpretation import Interpretation, Series, taken
from labgi.files.readings import MAX_COLUMNS
from labgi_models.optics.bases import BasisPatterns, hadamard, row_with_sign_changes

Index = NDArray[np.int64]
ImageModel = Callable[
    [Series, Index, float], float
]  # (values, the shot of each, floor) to a log Bayes factor

DECISIVE = 6.0  # a log Bayes factor: odds of 400 to 1
JUDGED_SHOTS = 4096

_LAGS = (0, 1, -1, 2, -2, 3)
_LAG_SHOTS = 512
_DENSE_VALUES, _DENSE_MODES = 2**24, 256
_RESOLUTION = 0.03  # of the readings' mean deviation. Without such a limit, exact zeros would rule.
_KNOT_COST = 3.0  # of each point of a trend
_SLOPES = np.array([0.5, 0.75, 1.0, 1.3, 1.7])
_FLOORS = np.array([0.0, 0.003, 0.01, 0.03, 0.1, 0.3])  # white noise, over the coarsest detail


class Evidence(NamedTuple):
    total: float = -math.inf
    image: float = -math.inf  # without what the agreement of repeats and inverses adds


def evidence(offer: Interpretation, lags: Sequence[int] = _LAGS) -> Evidence:
    """Under the best small lag, from the coarsest patterns of a basis or the first few of any others."""
    columns = offer.values.reshape(len(offer.values), -1)
    found = _of_one_channel(replace(offer, values=columns.mean(1)), lags)
    if (
        (count := columns.shape[1]) > MAX_COLUMNS
        and isinstance(offer.patterns, BasisPatterns)
        and not offer.refusal
    ):
        # Read as one table, a matrix is judged on many of its numbers, and so it must be here.
        picks = [
            _of_one_channel(replace(offer, values=each), lags) for each in columns.T[count // 6 :: count // 3]
        ]
        share = max(1, min(count, JUDGED_SHOTS / len(columns)))
        found = max(found, Evidence(*(share * np.mean(np.maximum(picks, 0), axis=0))))
    return found


def _of_one_channel(offer: Interpretation, lags: Sequence[int]) -> Evidence:
    rows = _judged_rows(offer, JUDGED_SHOTS)
    if len(lags) > 1 and len(rows) > 2 * _LAG_SHOTS and isinstance(offer.patterns, BasisPatterns):
        few = rows[_judged_rows(replace(offer.rows(rows), patterns=offer.patterns.take(rows)), _LAG_SHOTS)]
        by_lag = _under_lags(offer, few, lags)  # the coarsest patterns are enough to show it
        lags = [max(by_lag, key=by_lag.__getitem__, default=0)]
    return max(_under_lags(offer, rows, lags).values(), default=Evidence())


def _under_lags(offer: Interpretation, rows: Index, lags: Sequence[int]) -> dict[int, Evidence]:
    assert offer.numbers is not None
    count, in_columns = len(offer.values), offer.choices.get("pair_order") == "columns"
    values = offer.values[:, None] if offer.samples is None else offer.samples
    values = values[:, np.linspace(0, values.shape[1] - 1, min(values.shape[1], 4)).round().astype(int)]
    shots = rows.repeat(values.shape[1])
    shown: Any = taken(offer.patterns, shots)
    if not isinstance(shown, BasisPatterns):
        from labgi_models.optics.recognition import recognise_basis  # only now, since torch loads slowly

        shown = recognise_basis(pixels := shown[:]) or pixels
    if isinstance(shown, BasisPatterns):
        groups, weights = shown.index, shown.weight
        model: ImageModel = partial(_of_scan if shown.kind == "raster" else _of_coefficients, shown)
    else:
        groups = offer.numbers[shots]
        weights = np.ones(len(shots)) if offer.is_inverse is None else 1.0 - 2 * offer.is_inverse[shots]
        model = _of_dense(shown, groups, weights)

    known = values[np.isfinite(values)]
    level = np.median(known) if len(known) else 0.0
    floor, found = _RESOLUTION * float(abs(known - level).sum()) / max(1, len(known)), {}
    for lag in lags:
        readings = values[(rows + lag * (1 + in_columns)) % count].ravel()
        if (read := np.isfinite(readings)).sum() < 8 or not np.ptp(readings[read]):
            continue
        sides = [read & (shots % 2 == side) for side in (0, 1)] if in_columns else [read]
        for side in filter(np.any, sides):
            readings[side] -= np.median(readings[side])
        null = sum(_series_cost(readings[side], floor) for side in sides) - DECISIVE * bool(lag)
        judge, half = partial(_judged, readings, floor, null), _on_one_half(shown, readings)
        as_read = judge(groups, weights, model)
        # Two detectors that see one image differ by little, which is no sign of a pair.
        if in_columns and judge(groups, weights * (1 - 2 * (shots % 2)), model) > as_read:
            continue
        total = as_read.total
        is_masks = abs(level) * _RESOLUTION > floor and offer.is_inverse is None  # unpaired, of 0 and 1
        if half and is_masks and _are_pairs(half) and not _are_pairs(shown):
            # In Walsh order, masks on an object in the lower half read just as pairs do, which are likelier.
            total = judge(groups, weights, partial(_of_coefficients, shown, by_edges=False)).total
        elif half:
            total = max(
                total, judge(half.index, half.weight, partial(_of_coefficients, half)).total - DECISIVE
            )
        found[lag] = as_read._replace(total=total)
    return found


def _judged_rows(offer: Interpretation, shots: int) -> Index:
    """Each pattern comes with its inverse and its repeats."""
    patterns, ranks = offer.patterns, np.asarray(offer.numbers)
    most = min(shots, max(512, _DENSE_VALUES // math.prod(patterns.shape[1:])))
    if isinstance(patterns, BasisPatterns):
        most = shots
        if patterns.kind == "raster":  # a band across the middle
            ranks, most = abs(ranks - np.median(ranks)), 4 * most
        else:
            ranks = np.multiply(*(1 + _half_periods(patterns)))
    last = min(most, len(ranks)) - 1
    return np.flatnonzero(ranks <= np.partition(ranks, last)[last])


def _judged(
    readings: Series, floor: float, null: float, groups: Index, weights: NDArray[Any], model: ImageModel
) -> Evidence:
    """The readings become one value for each group, and a remainder. That change of axes is orthonormal."""
    read = np.flatnonzero(np.isfinite(readings))
    _, first, group = np.unique(groups[read], return_index=True, return_inverse=True)
    left, spare, values, shots = readings[read], np.ones(len(read)), np.zeros(0), read[:0]
    for loading in (weights[read].real, weights[read].imag)[: 1 + np.iscomplexobj(weights)]:
        norms = np.sqrt(np.bincount(group, loading**2))
        unit = loading / np.where(norms > 1e-6, norms, np.inf)[group]
        part = np.bincount(group, unit * left)
        left, spare = left - unit * part[group], spare - unit**2
        values, shots = np.append(values, part[norms > 1e-6]), np.append(shots, read[first[norms > 1e-6]])
    if len(values) < 4:
        return Evidence()
    values, shots = values[shots.argsort()], np.sort(shots)
    image = model(values, shots, floor)
    # Pairs that are taken for repeats cancel, and so agree on nothing at all.
    if image < DECISIVE and values.var() * spare.sum() < 2 * (left**2).sum():
        return Evidence(image, image)
    return Evidence(null - _series_cost(values, floor) - _series_cost(left, floor, spare) + image, image)


def _of_coefficients(
    basis: BasisPatterns, values: Series, shots: Index, floor: float, by_edges: bool = True
) -> float:
    """They fall with frequency. Or those of a whole coarse grid make a picture with few edges."""
    down, across = _half_periods(basis.take(shots))
    detail = _detrended(values, floor)[0]
    gain = _of_spectrum(down, across, detail, floor)
    if basis.kind != "hadamard" or not by_edges:
        return gain
    powers = 2 ** np.arange(1, 9)
    counts = (down < powers[:, None]).astype(float) @ (across < powers[:, None]).T
    sizes = np.outer(powers, powers)
    rows, columns = powers[list(np.unravel_index((sizes * (counts > 0.97 * sizes)).argmax(), sizes.shape))]
    if (inside := (down < rows) & (across < columns)).sum() < 32:
        return gain
    table = np.zeros((rows, columns))
    table[down[inside], across[inside]] = detail[inside]
    edges = float(_cost(detail[inside], floor)) - _edge_cost(_walsh(rows).T @ table @ _walsh(columns), floor)
    if (~inside).sum() > 8:
        edges += max(0, _of_spectrum(down[~inside], across[~inside], detail[~inside], floor))
    return max(gain, edges)


def _of_spectrum(down: Index, across: Index, values: Series, floor: float) -> float:
    """A power law over a floor of noise: of the frequency, or along each axis."""
    fineness = np.log([np.hypot(down, across).clip(1), ((1 + down) * (1 + across) / 2).clip(1) ** 0.75])
    powers = np.exp(-2 * _SLOPES[:, None, None] * fineness, dtype=np.float32).reshape(-1, 1, len(values))
    scales = np.sqrt(powers + np.square(_FLOORS[:, None], dtype=np.float32)).reshape(-1, len(values))
    scales[:, down + across == 0] = 10  # an image's mean outweighs all its detail
    # In units of the floor, so that single precision holds any detector's numbers.
    relative = (values / floor).astype(np.float32)
    return float(_cost(relative, 1) - _cost(relative, 1, scales=scales).min()) - math.log(len(scales))


def _of_scan(scan: BasisPatterns, values: Series, shots: Index, floor: float) -> float:
    image = np.full(scan.image_shape, np.nan)
    image.flat[scan.index[shots]] = values
    return _series_cost(values, floor) - _edge_cost(image, floor)


def _edge_cost(image: Series, floor: float) -> float:
    """Each pixel follows from those above it and beside it, as in lossless JPEG. Unknown pixels are NaN."""
    down, across = (np.diff(image, axis=axis, prepend=np.nan) for axis in (0, 1))
    both = np.diff(down, axis=1, prepend=np.nan)
    down, across = np.where(np.isnan(down), across, down), np.where(np.isnan(across), down, across)
    mean = (down + across) / 2
    median = np.median([down, across, np.where(np.isnan(both), mean, both)], axis=0)
    errors = np.array([down, across, mean, median])[:, np.isfinite(image)]
    return float(_cost(np.nan_to_num(errors, nan=float(np.nanstd(image))), floor).min())


def _walsh(side: int) -> Series:
    """Orthonormal rows, by their changes of sign."""
    return hadamard((1, side), "walsh")[:, 0].astype(np.float64) / math.sqrt(side)


def _of_dense(patterns: NDArray[Any], groups: Index, weights: Series) -> ImageModel:
    """A coarse image under the stationary prior predicts the values."""
    import torch

    from labgi.ghost.inputs import dense_measurement
    from labgi_models.ghost.likelihood import Spectrum
    from labgi_models.ghost.survey import coarse_modes

    _, first, place = np.unique(groups, return_index=True, return_inverse=True)
    unit = float(np.ptp(patterns[:: 1 + len(patterns) // 16].astype(np.float64)))
    if not 0 < unit < math.inf or len(first) < 4 or not np.isfinite(patterns).all():
        return lambda *_: -math.inf
    dense = dense_measurement(patterns[first], torch.zeros(1, len(first)), unit)
    modes, amplitudes = coarse_modes(dense, _DENSE_MODES)
    spectrum = Spectrum.of((modes - modes.mean(0)) * amplitudes)

    def model(values: Series, shots: Index, floor: float) -> float:
        values = values + floor * np.random.default_rng(0).normal(size=len(values))  # see _RESOLUTION
        detail, buckets = _detrended(values, floor)[0], np.zeros((2, len(first)), np.float32)
        limit = 8 * np.median(abs(detail)) + floor
        # A spike or a drift may hide the image, but an unknown basis has huge values of its own.
        buckets[:, place[shots]] = np.array([detail.clip(-limit, limit), values - np.median(values)]) / limit
        return float(spectrum.log_bayes_factors(torch.from_numpy(buckets - buckets.mean(1)[:, None])).max())

    return model


def _on_one_half(basis: object, readings: Series) -> BasisPatterns | None:
    """Hadamard patterns on the upper or the lower half of the field, if the object may lie in that alone.

    Such an object reads alike, or opposite, under two functions, which would pass for a repeat or a pair.
    """
    if not isinstance(basis, BasisPatterns) or basis.kind != "hadamard" or basis.image_shape[0] == 1:
        return None
    shape = basis.image_shape[0] // 2, basis.image_shape[1]
    is_second, index = np.divmod(basis.index, math.prod(shape))
    signs = np.nan_to_num(np.sign(readings * basis.weight))
    one, other = (np.sign(np.bincount(index, signs * side)) for side in (is_second, 1 - is_second))
    alike, opposite = np.sum(one * other > 0), np.sum(one * other < 0)
    if alike > 1.5 * opposite:
        return replace(basis, image_shape=shape, index=index)
    if opposite > 1.5 * alike:
        return replace(basis, image_shape=shape, index=index, weight=basis.weight * (1 - 2 * is_second))
    return None


def _are_pairs(basis: BasisPatterns) -> bool:
    """Whether most patterns are next to their inverses."""
    return bool(4 * np.sum((np.diff(basis.index) == 0) & (np.diff(basis.weight) != 0)) > len(basis))


def _series_cost(values: Series, floor: float, shares: Series | None = None) -> float:
    """As independent numbers about a slow trend. Each may count as only a share of one."""
    if shares is not None:
        values, shares = values[shares > 0.1] / np.sqrt(shares[shares > 0.1]), shares[shares > 0.1]
    return _detrended(values, floor, shares)[1] if len(values) else 0.0


def _detrended(values: Series, floor: float, shares: Series | None = None) -> tuple[Series, float]:
    """The values less their median or a trend through the medians of blocks, whichever costs least."""
    ways = [(values - np.median(values), 0.0)]
    for size in (64, 12):
        if (blocks := len(values) // size) > 1:
            medians = np.median(values[: blocks * size].reshape(blocks, size), axis=1)
            trend = np.interp(np.arange(len(values)), (np.arange(blocks) + 0.5) * size - 0.5, medians)
            ways.append((values - trend, _KNOT_COST * blocks))
    return min(
        ((rest, float(_cost(rest, floor, shares)) + knots) for rest, knots in ways), key=lambda w: w[1]
    )


def _cost(values: NDArray[Any], floor: float, shares: Series | None = None, scales: Any = 1.0) -> Series:
    """The negative log density under Student's law of two degrees, for each row of relative `scales`."""
    sizes = np.hypot(values, floor) / scales
    level = np.exp(np.average(np.log(sizes), -1, shares, keepdims=True) + 0.35)  # that law's mean logarithm
    costs = np.log(level * scales) + 1.5 * np.log1p((sizes / level) ** 2 / 2)
    return np.asarray((costs if shares is None else costs * shares).sum(-1))


def _half_periods(basis: BasisPatterns) -> Index:
    """(2, N): down and across each pattern."""
    places = zip(np.divmod(basis.index, basis.image_shape[1]), basis.image_shape, strict=True)
    if basis.kind == "fourier":
        return np.array([2 * np.minimum(each, side - each) for each, side in places])
    return np.array([row_with_sign_changes(np.arange(side), side).argsort()[each] for each, side in places])
