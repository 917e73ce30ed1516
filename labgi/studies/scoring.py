"""One image of a study, and its score: against a truth, or else by buckets that it has not seen."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labgi.data.errors import LabgiError
from labgi.data.measurement import Measurement
from labgi.files.limits import sized
from labgi.ghost.options import Options
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction
from labgi_models.optics.bases import BasisPatterns
from labgi_models.scoring import fitted_score

BLOCK = 12  # shots held out together, so that pairs and steps of three or four stay whole
FEWEST_SHOTS = 8 * BLOCK  # of which some can be held out
_FEWEST_BLOCKS, _MOST_BLOCKS, _HELD_OUT_SHARE = 3, 100, 8
_TRIMMED = 0.03  # the share of the errors, the largest, that are taken for spikes


@dataclass(frozen=True, eq=False)
class Trial:
    """One image of a comparison or a sweep. A score that was not taken is NaN.

    Attributes:
        name: The method, or the value of the swept setting.
        shots: How many it was given.
        options: What was asked of the reconstruction.
        result: None if the run or the method failed.
        error: Why it failed.
        seconds: That the reconstruction took.
        psnr_db: Against the truth, at a range of 1 and after a fitted gain and offset.
        ssim: Likewise.
        held_out_residual: With no truth: the error in predicting unseen buckets, over their spread.
            0 is exact, and 1 is no skill.
        pixel_size_um: The width on the object of one of the image's pixels, where it is known.
    """

    name: str
    shots: int = 0
    options: Options | None = None
    result: Reconstruction | None = None
    error: str = ""
    seconds: float = math.nan
    psnr_db: float = math.nan
    ssim: float = math.nan
    held_out_residual: float = math.nan
    pixel_size_um: float | None = None

    @property
    def score_text(self) -> str:
        if self.result is None:
            return "failed" if self.error else ""
        if not self.result.has_signal:
            return "no signal"
        if math.isfinite(self.psnr_db):
            return f"{self.psnr_db:.1f} dB"
        return f"residual {self.held_out_residual:.3f}" if math.isfinite(self.held_out_residual) else ""


class Scorer:
    """Makes and scores images of one measurement. Every method is blinded to the same shots."""

    def __init__(self, measurement: Measurement, truth: ArrayLike | None = None) -> None:
        self.measurement = measurement
        self.truth = None if truth is None else _checked_truth(truth, measurement)
        blocks = len(measurement) // BLOCK
        count = min(max(blocks // _HELD_OUT_SHARE, _FEWEST_BLOCKS), _MOST_BLOCKS)
        # The first quarter is spared: a basis begins with its coarse patterns, which every image needs.
        firsts = np.linspace(blocks // 4, blocks - 1, count * (len(measurement) >= FEWEST_SHOTS))
        self._held = firsts.round().astype(np.intp)[:, None] * BLOCK + np.arange(BLOCK)

    @property
    def explanation(self) -> str:
        if self.truth is not None:
            return "Scored against the truth, after a fitted gain and offset. A higher PSNR is better."
        text = "Scored by buckets that were hidden from each method. A lower residual is better."
        if isinstance(self.measurement.patterns, BasisPatterns):
            return f"{text} In one pass of a basis, it shows only how well missing patterns are filled in."
        return text

    def trial(self, name: str, options: Options, shots: int) -> Trial:
        """Of the first `shots`. A failure is part of the result, so that a study goes on."""
        part, began = self.measurement.part(range(shots)), time.perf_counter()
        made = Trial(name, shots, options, pixel_size_um=part.origin.get("pixel_size_um"))
        try:
            result = reconstruct_with(options, part)
            made = replace(made, result=result, seconds=time.perf_counter() - began)
            if self.truth is None:
                return replace(made, held_out_residual=self._residual(options, part, result))
        except LabgiError as error:
            return replace(made, result=None, error=str(error))
        values = result.values.mean(0) if result.values.ndim > self.truth.ndim else result.values
        score = fitted_score(values, self.truth)
        return replace(made, psnr_db=score.psnr, ssim=score.ssim)

    def _residual(self, options: Options, part: Measurement, result: Reconstruction) -> float:
        whole = self.measurement
        if not self._held.size:
            return math.nan
        wanted = whole.triggers[self._held] + result.lag
        rows = np.searchsorted(whole.triggers, wanted).clip(max=len(whole) - 1)
        is_read = whole.triggers[rows] == wanted
        if (seen := rows[is_read & (rows < len(part))]).size:
            blind = np.array(part.buckets, np.float64)
            blind[seen] = np.nan
            result = reconstruct_with(options, replace(part, buckets=blind))
        predicted = self._predicted(result, len(part))
        is_read &= np.isfinite(predicted[..., 0])
        buckets = np.where(is_read[..., None], whole.buckets.reshape(len(whole), -1)[rows], np.nan)
        errors, spreads = zip(
            *(
                _unexplained(buckets[..., c], [predicted[..., c], predicted[..., -1], wanted])
                for c in range(buckets.shape[2])
            ),
            strict=True,
        )
        return math.sqrt(sum(errors) / sum(spreads)) if sum(spreads) else math.nan

    def _predicted(self, result: Reconstruction, shots: int) -> NDArray[np.float64]:
        """(blocks, shots, C + 1): each channel's ideal buckets, and each pattern's total.

        An image's offset is unknown, and shows in the buckets as a multiple of that total. A moving scene is
        known only within the `shots` that made it, so later blocks are NaN.
        """
        patterns, triggers = self.measurement.patterns, self.measurement.triggers
        images = result.values.reshape(-1, *result.values.shape[-2:]).astype(np.float64)
        predicted = _buckets_of(patterns, self._held, np.concatenate([images, np.ones_like(images[:1])]))
        if result.motion is not None:
            for block, rows in zip(predicted, self._held, strict=True):
                block[:, :-1] = np.nan
                if rows[-1] < shots:
                    scenes = result.movie(triggers[rows] - result.first_trigger).reshape(BLOCK, *images.shape)
                    block[:, :-1] = np.einsum("nhw,nchw->nc", patterns[rows[0] : rows[-1] + 1], scenes)
        return predicted


def _buckets_of(patterns: Any, blocks: NDArray[np.intp], images: NDArray[np.float64]) -> NDArray[np.float64]:
    """(blocks, shots, images): what an ideal detector would read."""
    if isinstance(patterns, BasisPatterns):
        return patterns.take(blocks.ravel()).forward(images).reshape(*blocks.shape, -1)
    flat = images.reshape(len(images), -1).T
    return np.stack([np.reshape(patterns[rows[0] : rows[-1] + 1], (BLOCK, -1)) @ flat for rows in blocks])


def _unexplained(buckets: NDArray[np.float64], predictors: Sequence[NDArray[Any]]) -> tuple[float, float]:
    """The variance that a fit of all the predictors leaves, and that one without the first leaves.

    Each block has its own level, and time is a predictor, so that a drift is not held against any image.
    """
    is_used = np.isfinite(buckets)
    for _ in range(2):
        if is_used.sum() < 2 * BLOCK:
            return 0.0, 0.0
        table = np.ma.masked_array([buckets, *predictors], [~is_used] * (1 + len(predictors)))
        table = (table - table.mean(2, keepdims=True))[:, is_used].data
        # A total that is the same for every pattern must not be fitted by its rounding errors.
        sizes = np.array([np.nanmax(np.abs(each)) or 1 for each in predictors])
        columns = np.where(table[1:].std(1, keepdims=True) > 1e-9 * sizes[:, None], table[1:], 0).T
        columns /= np.linalg.norm(columns, axis=0).clip(min=1e-300)
        errors, bare = (
            table[0] - each @ np.linalg.lstsq(each, table[0])[0] for each in (columns, columns[:, 1:])
        )
        is_used[is_used] = np.abs(errors) <= np.quantile(np.abs(errors), 1 - _TRIMMED)
    return float(np.mean(errors**2)), float(np.mean(bare**2))


def _checked_truth(given: ArrayLike, measurement: Measurement) -> NDArray[np.float64]:
    truth, shape = np.asarray(given, np.float64), tuple(measurement.patterns.shape[1:])
    if truth.shape not in (shape, (*measurement.buckets.shape[1:], *shape)):
        raise LabgiError(
            f"The truth is {sized(truth.shape)}, but the images are {sized(shape)}. Give one of their size."
        )
    if not np.isfinite(truth).all() or not np.ptp(truth):
        raise LabgiError("The truth is blank, or holds NaN or infinity. Check that it is the right picture.")
    low, high = min(0, truth.min()), max(1, truth.max())
    return np.asarray((truth - low) / (high - low))
