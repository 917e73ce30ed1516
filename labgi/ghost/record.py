"""A reconstruction as a record, to be saved with its image or printed."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from labgi.data.json_values import plain
from labgi.files.output import write_csv
from labgi.ghost.methods import find_method
from labgi.ghost.options import Options
from labgi.ghost.result import Reconstruction


def result_record(result: Reconstruction, options: Options) -> dict[str, Any]:
    """What was asked for, under "settings", and what was found and done."""
    skipped = ("values", "image", "std")
    record = {each.name: getattr(result, each.name) for each in fields(result) if each.name not in skipped}
    record["warnings"] = result.warnings
    if result.motion is not None:
        record["motion"] = {"kind": type(result.motion).__name__.lower(), **asdict(result.motion)}
    settings = {each.name: getattr(options, each.name) for each in fields(options)}
    settings["method"] = find_method(options.method).name
    return dict(plain({**record, "shape": result.values.shape, "settings": settings}))


def write_metrics(path: Path, records: Sequence[Mapping[str, Any]], overwrite: bool) -> None:
    """A CSV with a row for each record."""
    rows = [_row(record) for record in records]
    header = list(dict.fromkeys(name for row in rows for name in row))
    write_csv(path, header, ([row.get(name) for name in header] for row in rows), overwrite)


def _row(record: Mapping[str, Any]) -> dict[str, Any]:
    names = (
        "input",
        "output",
        "method",
        "prior",
        "shots",
        "lag",
        "inverted",
        "has_signal",
        "fits",
        "weights_sha256",
    )
    row = {name: record[name] for name in names} | {"outliers": len(record["outliers"]), **record["trust"]}
    for name, value in (record["motion"] or {}).items():
        parts = zip(("_row", "_column"), value, strict=True) if isinstance(value, list) else [("", value)]
        row |= {f"motion_{name}{part}": number for part, number in parts}
    return row | {"warnings": " ".join(record["warnings"])}
