"""What a session holds, for `labgi info` and the window."""

import json
from datetime import datetime
from typing import Any

from labgi.sessions.session import Session


def facts(session: Session, damage: list[str]) -> dict[str, Any]:
    """The metadata, with what follows from the shots themselves. `damage` is from `session.damage`."""
    count = len(session)
    lost = duration_s = None
    if count and not damage:
        first, last = session.shots(0, 1, ()), session.shots(count - 1, count, ())
        lost = int(last.trigger[0] - first.trigger[0]) + 1 - count
        duration_s = float(last.time_s[0] - first.time_s[0])
    derived = {"state": session.state, "lost": lost, "duration_s": duration_s, "damage": damage}
    return {"path": str(session.path), **derived, **session.metadata}


def describe(session: Session, damage: list[str]) -> dict[str, str]:
    """The same in short, by heading."""
    record, info, known = session.record, session.info, facts(session, damage)
    shots = f"{len(session):,}"
    if known["lost"] is not None:
        shots += f" in {known['duration_s']:,.1f} s, {known['lost']:,} lost"
    channels = (f"{name} ({each})" for name, each in info.channels.items())
    sequence = record.sequence or {}
    keys = ("kind", "mode", "order") if sequence.get("kind") == "hadamard" else ("kind", "mode", "seed")
    measured = record.calibrations[-1].values.get("measured", {}) if record.calibrations else {}
    lines = {
        "Rig": f"{info.name}{' (SIMULATED)' if record.simulated else ''}",
        "Started": datetime.fromtimestamp(info.started_unix_s).astimezone().isoformat(" ", "seconds"),
        "State": f"{session.state}{': ' if record.message else ''}{record.message}",
        "Shots": shots,
        "Timing": f"{info.rate_hz:g} Hz, exposure {info.exposure_us:g} µs",
        "Pixel size": f"{record.pixel_size_um:g} µm" if record.pixel_size_um else "",
        "Channels": ", ".join(channels),
        "Patterns": ", ".join(f"{key} {sequence[key]}" for key in keys if key in sequence),
        "Calibrated": ", ".join(f"{name} {when}" for name, when in measured.items()),
        "Gaps": "\n".join(f"triggers {gap.start}:{gap.stop}: {gap.reason}" for gap in record.run.gaps[:10]),
        "Changed": "\n".join(
            f"from shot {change.first_shot:,}: "
            + ", ".join(f"{name} = {json.dumps(value)}" for name, value in change.values.items())
            for change in record.changes[:10]
        ),
        "References": ", ".join(
            f"trigger {trigger:,}"
            for trigger in dict.fromkeys(each.comparison.trigger for each in record.references[:20])
        ),
        "Notes": record.notes,
        "Written by": f"labgi {record.labgi_version}, session format {record.format_version}",
        "Damage": "\n".join(damage),
    }
    return {heading: text for heading, text in lines.items() if text}
