"""The faults of real data, mended only on decisive evidence, and the motion undone."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi.ghost.inputs import Inputs, as_frame, checked_stack
from labgi.ghost.options import Options
from labgi_models.ghost.evidence import is_structured, judge
from labgi_models.ghost.frames import GroupFrame
from labgi_models.ghost.lag import Stretch, find_lags, paired
from labgi_models.ghost.outliers import find_outliers, tamed
from labgi_models.motion.correlations import from_frames, from_images
from labgi_models.motion.kinds import Motion
from labgi_models.motion.merging import merge
from labgi_models.motion.polishing import polish
from labgi_models.motion.search import Outcome, find_motion


@dataclass(frozen=True, slots=True)
class Expected:
    """What the last image of a live run found."""

    lag: int = 0
    inverted: bool = False
    motion: Motion | None = None


@dataclass(frozen=True, slots=True)
class Mended:
    """A frame of a still object, with every bucket beside its pattern."""

    frame: GroupFrame
    structured: bool
    has_signal: bool
    found: Expected
    outliers: tuple[int, ...]
    warnings: list[str]


def mend(inputs: Inputs, options: Options, expected: Expected, object_frames: Any = None) -> Mended:
    """Lag, then motion, then outliers, then the verdict and the sign."""
    frame, triggers, warnings = inputs.frame, inputs.triggers, []
    structured = is_structured(frame)

    def calm(frame: GroupFrame) -> GroupFrame:
        return frame if structured else replace(frame, buckets=tamed(frame.buckets))

    def shots_of(numbers: Tensor) -> Tensor:
        return triggers[numbers] - triggers[0]

    if options.lag == "auto":
        stretches = find_lags(calm(frame), triggers, expected.lag, structured)
        warnings += _about_lag(stretches)
    else:
        stretches = [Stretch(0, len(frame), int(options.lag))]
    pattern_rows, bucket_rows = _pairs(triggers, stretches)
    frame = replace(frame, numbers=pattern_rows, buckets=frame.buckets[:, bucket_rows])

    motion = None if isinstance(options.motion, str) else options.motion
    if options.motion in ("rotation", "translation"):
        times = shots_of(pattern_rows)
        if options.estimator == "likelihood":
            finding = find_motion(calm(frame), times, str(options.motion), options.centre, expected.motion)
            finding = replace(
                finding, motion=finding.motion and polish(calm(frame), shots_of, finding.motion)
            )
        elif options.estimator == "images":
            finding = from_images(calm(frame), times, options.centre)
        else:
            finding = _from_object_arm(object_frames, inputs, bucket_rows, times, options.centre)
        motion = finding.motion
        if motion is None:
            warnings.append(f"{finding.reason} The image is not compensated.")
    if motion is not None:
        frame = merge(frame, shots_of, motion, options.base_shot).resident()

    guilty = find_outliers(frame, structured)
    if guilty.any():
        frame = frame[~guilty]
        warnings.append(f"Left out as spikes or dropouts: {int(guilty.sum())} of {len(guilty)} buckets.")
    verdict = judge(calm(frame), structured)
    inverted = verdict.inverted if verdict.has_signal else expected.inverted
    if inverted:
        frame = replace(frame, buckets=-frame.buckets)
        warnings.append("The buckets fall as the light rises, so their sign was inverted.")
    found = Expected(stretches[-1].lag, inverted, motion)
    return Mended(frame, structured, verdict.has_signal, found, tuple(bucket_rows[guilty].tolist()), warnings)


def _pairs(triggers: Tensor, stretches: list[Stretch]) -> tuple[Tensor, Tensor]:
    parts = []
    for start, stop, lag in stretches:
        rows = torch.stack(paired(triggers, max(-(2**40), min(lag, 2**40))))
        parts.append(rows[:, (rows[0] >= start) & (rows[0] < stop)])
    pattern_rows, bucket_rows = torch.cat(parts, 1)
    if len(pattern_rows) < 2:
        raise LabgiError(f"A lag of {stretches[-1].lag} leaves no pairs among {len(triggers)} shots.")
    return pattern_rows, bucket_rows


def _about_lag(stretches: list[Stretch]) -> list[str]:
    first, last = stretches[0], stretches[-1]
    if first.lag != last.lag:
        return [
            f"The lag changes from {first.lag} to {last.lag} between shots {first.stop} and {last.start}. "
            "Each part was paired at its own lag, and the shots between were left out."
        ]
    return [f"The buckets have a lag of {last.lag} against the patterns, which was corrected."] * bool(
        last.lag
    )


def _from_object_arm(
    frames: Any, inputs: Inputs, rows: Tensor, times: Tensor, centre: tuple[float, float] | None
) -> Outcome:
    if frames is None:
        raise LabgiError(
            "The estimator 'frames' needs the frames of a camera in the object arm. Use 'likelihood'."
        )
    stack = checked_stack(frames, "object frames")
    if stack.shape[0] != len(inputs.frame):
        raise LabgiError(f"There are {len(inputs.frame)} patterns but {stack.shape[0]} object frames.")
    arm = as_frame(stack, inputs.frame.buckets[0], "object frames")[0]
    if arm.shape != inputs.frame.shape:
        raise LabgiError(
            f"The object frames are {arm.shape} and the patterns {inputs.frame.shape}: crop them alike."
        )
    return from_frames(arm[rows], times, centre)
