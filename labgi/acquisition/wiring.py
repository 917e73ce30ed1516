"""Whether a rig's devices can be paired at all, and which of them sets the pace."""

from collections.abc import Collection, Mapping
from enum import StrEnum

from labgi.data.errors import LabgiError
from labgi.rig.roles import USUAL_ROLES, kind_of
from labgi.rig.tables import unknown
from labgi_drivers.protocols import (
    CameraInfo,
    ClockInfo,
    DetectorInfo,
    DeviceInfo,
    ExternalModulatorInfo,
    SensorInfo,
    SequenceModulatorInfo,
    Timing,
)


class Master(StrEnum):
    CLOCK = "clock"  # the rig's own pulse train
    EXTERNAL = "external"  # someone else's
    FREE = "free"  # a device's own timer
    SEQUENCER = "sequencer"  # one shot at a time


def check_roles(kind: str, roles: Collection[str], bucket_region: bool) -> None:
    """Refuse a set of devices that cannot make this kind of measurement."""
    for role in roles:
        if kind_of(role) is None:
            raise unknown("role of a device", role, USUAL_ROLES)
    buckets = [role for role in ("bucket", "object_camera") if role in roles]
    if kind == "espi":
        if "camera" not in roles or buckets:
            raise LabgiError("An ESPI rig has a [camera], and neither a [bucket] nor an [object_camera].")
        if "piezo" in roles and "slm" in roles:
            raise LabgiError("The phase is stepped by a [piezo] or by an [slm]. Remove one of them.")
    elif "camera" not in roles and "slm" not in roles:
        raise LabgiError("Ghost imaging needs the patterns. Add a [camera] that sees them, or an [slm].")
    elif not buckets and not (bucket_region and "camera" in roles):
        raise LabgiError(
            "Ghost imaging needs a [bucket] or an [object_camera], or, where one camera sees both arms, a "
            'reference and a bucket in [regions]. For speckle interferometry, set kind = "espi".'
        )
    elif "piezo" in roles:
        raise LabgiError('A [piezo] steps the phase of an ESPI rig. Set kind = "espi", or remove it.')


def choose_master(infos: Mapping[str, DeviceInfo], timing: Timing) -> Master:
    """`infos` are those of all the devices, by role, with the sensor that leads before the other sensors."""
    master = _master(infos, timing)
    for modulator in (info for info in infos.values() if isinstance(info, SequenceModulatorInfo)):
        if master is not Master.CLOCK or sum(isinstance(info, ClockInfo) for info in infos.values()) > 1:
            raise LabgiError(
                f"{modulator.name} is itself the shot clock, and plays its patterns unbroken. Remove any "
                '[clock], give the other devices trigger = "clock", and use only cameras with timestamps.'
            )
    if master is not Master.EXTERNAL and any(
        isinstance(info, ExternalModulatorInfo) for info in infos.values()
    ):
        raise LabgiError(
            "A modulator under its own software is itself the shot clock. Remove any [clock], and give the "
            'other devices trigger = "clock".'
        )
    return master


def _master(infos: Mapping[str, DeviceInfo], timing: Timing) -> Master:
    sensors = {role: info for role, info in infos.items() if isinstance(info, SensorInfo)}
    triggers, lead = {role: info.trigger for role, info in sensors.items()}, next(iter(sensors))
    clocked = any(isinstance(info, ClockInfo) for info in infos.values())
    # Any other device, a modulator or a piezo, is set before each shot.
    stepped = "software" in triggers.values() or not all(
        isinstance(info, SensorInfo | ClockInfo | ExternalModulatorInfo) for info in infos.values()
    )
    if triggers[lead] == "camera":
        raise LabgiError(f'[{lead}] has trigger = "camera", but no camera to follow. Choose another trigger.')
    if "free" in triggers.values():
        _check_free(sensors, lead, stepped)
        _refuse_blind(_blind_cameras(sensors, lead))
        return Master.SEQUENCER if stepped else Master.FREE
    if stepped and "clock" in triggers.values() and not clocked:
        raise LabgiError(
            'This rig fires its shots one at a time, so a device with trigger = "clock" needs a [clock]. '
            'Add one, or set trigger = "software".'
        )
    if stepped:
        return Master.SEQUENCER
    _check_rate(sensors, timing)
    blind = _blind_cameras(sensors, lead)
    if clocked:
        return Master.SEQUENCER if blind else Master.CLOCK
    _refuse_blind(blind)
    return Master.EXTERNAL


def follows_camera(info: SensorInfo) -> bool:
    """Whether it counts the leading camera's exposures, and not the clock's triggers."""
    return isinstance(info, DetectorInfo) and info.trigger == "camera"


def _refuse_blind(cameras: list[str]) -> None:
    if cameras:
        raise LabgiError(
            f"{cameras[0]} gives no timestamps, so a trigger that it missed would mispair every later shot. "
            'Trigger it from a [clock] or by "software". If it counts its own frames, its exposure output '
            'can also clock a [bucket] (trigger = "camera").'
        )


def _check_free(sensors: Mapping[str, SensorInfo], lead: str, stepped: bool) -> None:
    others = [info.trigger for role, info in sensors.items() if role != lead]
    if any(trigger != "camera" for trigger in others):
        raise LabgiError(
            "A free-running device shares no clock with the others, so their shots cannot be paired. Trigger "
            'them all from one clock, or let only the camera run free and give the rest trigger = "camera".'
        )
    if stepped and (others or isinstance(sensors[lead], DetectorInfo)):
        raise LabgiError(
            "The SLM's sequencer must fire each shot, so nothing that is paired with it can run free. "
            'Set trigger = "clock" or "software".'
        )


def _check_rate(sensors: Mapping[str, SensorInfo], timing: Timing) -> None:
    if timing.exposure_us >= 1e6 / timing.rate_hz:
        raise LabgiError(
            f"An exposure of {timing.exposure_us:g} µs does not fit between shots at {timing.rate_hz:g} Hz. "
            "Lower exposure_us or rate_hz."
        )
    for info in sensors.values():
        if info.max_rate_hz and timing.rate_hz > info.max_rate_hz:
            raise LabgiError(
                f"{info.name} reaches {info.max_rate_hz:.4g} Hz with these settings, and would miss triggers "
                f"at {timing.rate_hz:g} Hz. Lower rate_hz, the exposure or the camera's region."
            )


def _blind_cameras(sensors: Mapping[str, SensorInfo], lead: str) -> list[str]:
    """The cameras whose missed triggers would shift the pairing unseen."""
    leader, others = sensors[lead], [info for role, info in sensors.items() if role != lead]
    counted = not (others and isinstance(leader, CameraInfo) and not leader.own_ids)
    followed = counted and all(map(follows_camera, others))
    return [
        info.name
        for role, info in sensors.items()
        if isinstance(info, CameraInfo) and not info.timestamps and not (role == lead and followed)
    ]
