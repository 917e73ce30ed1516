"""Guided calibrations. Each measures a running source, and refuses rather than store a wrong answer."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labgi.acquisition.source import Source
from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError
from labgi.data.runs import SourceInfo
from labgi.data.shots import Shots
from labgi.diagnostics import light, slm_response
from labgi.diagnostics.arms import measure_arms
from labgi.diagnostics.signal_check import SIGNAL_CHECK_SHOTS, check_signal
from labgi.diagnostics.survey import ARM_SHOTS, paired_frames, shots_within
from labgi.rig.tables import unknown
from labgi_drivers.channels import BUCKET, CLIPPED, FRAME, MONITOR, OBJECT_FRAME

Parts = Mapping[str, Any]  # fields of a Calibration
_HOT_SIGMAS = 8.0  # noise alone reaches this in no pixel of any sensor
_MEMORY_BYTES = 512 * 2**20  # of the shots of one calibration


@dataclass(frozen=True, slots=True)
class Procedure:
    title: str
    instruction: str  # what to do at the bench first
    applies: Callable[[SourceInfo], bool]
    measure: Callable[[Source], Parts]
    parts: tuple[str, ...]  # the fields that it sets
    depends_on: tuple[str, ...]  # the rig's tables, and the timing, for which it holds
    describe: Callable[[Calibration, SourceInfo], str]  # empty until it has been done


def calibrate(source: Source, name: str) -> Calibration:
    """Measure one calibration on a running bench, and apply it to the shots, those already taken included.

    Args:
        source: A running `Acquisition`, with the bench set as docs/alignment.md says for this calibration.
        name: "darks", "offset", "lag", "arms", "settle" or "grey".

    Returns:
        The source's whole new calibration.
    """
    if (procedure := PROCEDURES.get(name)) is None:
        raise unknown("calibration", name, PROCEDURES)
    if not procedure.applies(source.info):
        raise LabgiError(f"This rig has nothing for the calibration {name!r} to measure.")
    parts = procedure.measure(source)
    now = datetime.now().astimezone().isoformat(timespec="seconds")
    source.calibration = replace(
        source.calibration, **parts, measured={**source.calibration.measured, name: now}
    )
    return source.calibration


def _fresh_shots(source: Source, fewest: int, most: int) -> Shots:
    """Shots that were taken after this call."""
    count = max(fewest, shots_within(source.info, most, _MEMORY_BYTES))
    blocks: list[Shots] = []
    time.sleep(0.05)  # lets through those that were already on their way to the ring
    with source.ring.reader("calibration") as reader:
        while (missing := count - sum(map(len, blocks))) > 0:
            if reader.finished:
                raise LabgiError("The run ended before the calibration did. Start it, then measure again.")
            blocks.append(reader.read(missing, timeout_s=0.2))
    return Shots.joined(blocks)


def _arm_frames(info: SourceInfo) -> list[str]:
    """The channels of the cameras in the two arms. Any further camera is only recorded."""
    return [name for name in (FRAME, OBJECT_FRAME) if name in info.bit_depths]


def _darks(source: Source) -> Parts:
    shots = _fresh_shots(source, 8, 64)
    parts: dict[str, Any] = {}
    for channel in _arm_frames(source.info):
        frames, bit_depth = shots.channels[channel], source.info.bit_depths[channel]
        if not light.camera_level(frames, bit_depth).dark:
            raise LabgiError("A camera still sees light, so these are no dark frames. Block the laser first.")
        dark = frames.mean(0, dtype=np.float32)
        parts |= (
            {"dark": dark, "hot": _hot_pixels(frames, dark)} if channel == FRAME else {"object_dark": dark}
        )
    return parts


def _hot_pixels(frames: NDArray[Any], dark: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Those that stand far above their neighbours, or are far noisier than the rest."""
    noise = frames.std(0, dtype=np.float32)
    excess = dark - ndimage.median_filter(dark, 3, mode="mirror")
    usual = max(float(np.median(noise)), 1.5 * float(np.median(np.abs(excess))), 0.5)
    return np.asarray((excess > _HOT_SIGMAS * usual) | (noise > _HOT_SIGMAS * usual))


def _offset(source: Source) -> Parts:
    shots = _fresh_shots(source, SIGNAL_CHECK_SHOTS, 128)
    buckets, limits = shots.channels[BUCKET], source.info.bucket_limits
    raw = Shots(shots.trigger, shots.time_s, {k: v for k, v in shots.channels.items() if k != MONITOR})
    signal = check_signal(source, raw)
    if (signal and signal.has_signal) or not light.bucket_level(
        buckets, shots.channels.get(CLIPPED), limits
    ).steady:
        raise LabgiError("The bucket still sees light, so this is not its offset. Block the laser first.")
    parts = {"bucket_offset": float(buckets.mean())}
    if MONITOR in shots.channels:
        parts["monitor_offset"] = _monitor_offset(source, float(shots.channels[MONITOR].mean()))
    return parts


def _monitor_offset(source: Source, reading: float) -> float:
    """Taking a lit monitor for its offset would make every later bucket a division by noise."""
    lit = np.abs(source.ring.recent(source.ring.capacity, {MONITOR}).channels[MONITOR]).max()
    if abs(reading) > max(0.5 * lit, 0.02):
        raise LabgiError(
            "The laser's monitor has not gone dark. Run with the laser on, block the laser itself, ahead of "
            "the monitor, and measure again."
        )
    return reading


def _lag(source: Source) -> Parts:
    if source.sequence is not None:
        return {"lag": slm_response.lag(source)}
    signal = check_signal(source, _fresh_shots(source, SIGNAL_CHECK_SHOTS, 512))
    if signal is None or not signal.has_signal:
        raise LabgiError("The buckets answer the patterns at no lag. Align the bench first.")
    return {"lag": signal.lag}


def _arms(source: Source) -> Parts:
    shots = _fresh_shots(source, ARM_SHOTS, 384)
    signal = check_signal(source, shots)
    arms = measure_arms(*paired_frames(shots, signal.lag if signal else 0))
    if arms is None:
        raise LabgiError(
            "The two cameras show no common speckle. Run the diffuser, take out the object if it is dark, "
            "and aim both cameras at the same part of the beam."
        )
    return {"registration": arms.registration, "region": None}


def _describe_darks(calibration: Calibration, _: SourceInfo) -> str:
    dark = calibration.object_dark if calibration.dark is None else calibration.dark
    hot = "" if calibration.hot is None else f", {calibration.hot.sum()} hot pixels"
    return "" if dark is None else f"{np.median(dark):.1f} counts{hot}"


def _describe_arms(calibration: Calibration, _: SourceInfo) -> str:
    if (found := calibration.registration) is None:
        return ""
    rows, columns = found.shift
    mirror = "mirrored, " if found.mirrored else ""
    return f"{mirror}×{found.scale:.3f}, {found.degrees:z.1f}°, ({rows:z.1f}, {columns:z.1f}) px"


def _amplitude_slm(info: SourceInfo) -> bool:
    return info.patterns is not None and info.patterns["mode"] == "amplitude"


PROCEDURES = {
    "darks": Procedure(
        "Dark frames and hot pixels",
        "Block the laser. Leave the room's light, the exposure and the gain as they will be.",
        lambda info: info.kind == "ghost" and bool(_arm_frames(info)),
        _darks,
        ("dark", "hot", "object_dark"),
        ("camera", "object_camera", "exposure_us"),
        _describe_darks,
    ),
    "offset": Procedure(
        "Bucket offset",
        "Block the laser. Leave the room's light and the detector's gain as they will be.",
        lambda info: BUCKET in info.channels,
        _offset,
        ("bucket_offset", "monitor_offset"),
        ("bucket", "exposure_us"),
        lambda done, info: (
            "" if done.bucket_offset is None else f"{done.bucket_offset:.4g} {info.bucket_unit}"
        ),
    ),
    "lag": Procedure(
        "Lag",
        "Unblock the laser, with the patterns changing and an object that lets light through.",
        lambda info: info.kind == "ghost",
        _lag,
        ("lag",),
        ("camera", "object_camera", "bucket", "clock", "rate_hz"),
        lambda done, _: "" if done.lag is None else f"{done.lag} shots",
    ),
    "arms": Procedure(
        "Registration of the arms",
        "Unblock the laser and run the diffuser. It is most accurate with the object taken out.",
        lambda info: len(_arm_frames(info)) == 2,
        _arms,
        ("registration",),
        ("camera", "object_camera"),
        _describe_arms,
    ),
    "settle": Procedure(
        "SLM settle time",
        "Unblock the laser, and hold the object still or take it out. The patterns pause for a few seconds.",
        lambda info: info.patterns is not None,
        lambda source: {"settle_ms": slm_response.settle_time_ms(source)},
        ("settle_ms",),
        ("slm",),
        lambda done, _: "" if done.settle_ms is None else f"{done.settle_ms:.3g} ms",
    ),
    "grey": Procedure(
        "SLM grey levels",
        "Measure the settle time first. Unblock the laser, and hold the object still or take it out.",
        _amplitude_slm,
        lambda source: {"grey_table": slm_response.grey_table(source)},
        ("grey_table",),
        ("slm",),
        lambda done, _: (
            ""
            if done.grey_table is None
            else "dark at {}, half at {}, bright at {}".format(*done.grey_table[[0, 128, 255]])
        ),
    ),
}
