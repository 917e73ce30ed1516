"""Which calibrations still hold, after a change of settings or on another day."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from labgi.acquisition.source import Source
from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError
from labgi.data.json_values import plain
from labgi.data.runs import SourceInfo
from labgi.diagnostics.calibrating import PROCEDURES
from labgi.rig.roles import channel_name
from labgi_drivers.channels import FRAME

_REGION_PARTS = {"reference": "region", "bucket": "bucket_region", "binning": "binning"}
_LEVEL_ONLY = ("darks", "offset")  # all that a gain or an exposure can spoil


def without(calibration: Calibration, name: str) -> Calibration:
    parts = {part: getattr(Calibration(), part) for part in PROCEDURES[name].parts}
    if name == "arms" and calibration.registration is not None:
        parts["region"] = None  # it was drawn on the registered frame
    measured = {key: when for key, when in calibration.measured.items() if key != name}
    return replace(calibration, **parts, measured=measured)


def after_changes(calibration: Calibration, fresh: Calibration, changes: Collection[str]) -> Calibration:
    """What is left after `Rig.changed(changes)`. `fresh` has the regions of the changed rig's own file."""
    for path in changes:
        table, _, key = path.partition(".")
        level = "gain" in key or "exposure" in key
        for name, procedure in PROCEDURES.items():
            if (key if table == "timing" else table) in procedure.depends_on and (
                name in _LEVEL_ONLY or not level
            ):
                calibration = without(calibration, name)
        if table in ("camera", "object_camera", "patterns") and not level:  # the frames may have another size
            calibration = replace(
                calibration, region=fresh.region, bucket_region=fresh.bucket_region, binning=fresh.binning
            )
        if table == "regions" and key:
            part = _REGION_PARTS[key]
            calibration = replace(calibration, **{part: getattr(fresh, part)})
    return calibration


def reuse(source: Source, calibration: Calibration, then: SourceInfo) -> list[str]:
    """Take over a session's calibrations. Gives the titles of those that a changed setting rules out."""
    now, left_out = source.info, []
    parts: dict[str, Any] = {}
    measured = dict(source.calibration.measured)
    for name, when in calibration.measured.items():
        if (procedure := PROCEDURES.get(name)) is None:
            continue
        same = all(_setting(now, each) == _setting(then, each) for each in procedure.depends_on)
        if same and procedure.applies(now):
            parts |= {part: getattr(calibration, part) for part in procedure.parts}
            measured[name] = when
        else:
            left_out.append(procedure.title)
    if not parts:
        raise LabgiError(
            "That session holds no calibration that fits this rig's settings. Measure them anew."
        )
    if "registration" in parts:
        parts["region"] = calibration.region  # it was drawn on the registered frame
    source.calibration = replace(source.calibration, **parts, measured=measured)
    return left_out


def _setting(info: SourceInfo, name: str) -> object:
    """A device's settings, name and frame size, in the form in which a session keeps it."""
    tables, devices = info.settings.get("rig", {}), info.settings.get("devices", {})
    if name in ("exposure_us", "rate_hz"):
        return getattr(info, name)
    frames = info.channels.get(channel_name(name, FRAME)) if name.endswith("camera") else None
    return plain(
        [tables.get(name), devices.get(name, {}).get("name"), frames and [frames.shape, frames.dtype]]
    )
