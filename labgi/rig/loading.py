"""Finding and reading rig files."""

import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import tomlkit

from labgi.data.errors import LabgiError, translated
from labgi.rig.rig import Rig, toml_value, with_changes
from labgi.rig.tables import unknown

LARGEST_BYTES = 1_000_000  # a thousand times a usual rig file
_ROOT = Path(__file__).parents[2]
# The wheel holds the source tree's config/ under a name that cannot collide.
SHIPPED = _ROOT / "labgi_config" if (_ROOT / "labgi_config").is_dir() else _ROOT / "config"


def rig_names() -> list[str]:
    """The shipped rigs, simulated ones first."""
    names = (path.stem for path in SHIPPED.glob("*.toml"))
    return sorted(names, key=lambda name: (not name.startswith("simulated"), name))


@translated()
def load_rig(rig: str | PathLike[str] | Rig, changes: Mapping[str, Any] | None = None) -> Rig:
    """Read and check a rig. No device is opened.

    Args:
        rig: A rig file, the name of a shipped rig such as "simulated", or a `Rig`.
        changes: Values to use in place of the file's, such as {"timing.rate_hz": 500}. None removes a key or
            a table. A relative path among them starts at the working folder, and not at the rig's.
    """
    changes = changes or {}
    loaded = rig.changed(changes) if isinstance(rig, Rig) else _read(rig, changes)
    paths = {key: Path(changes[key]).absolute() for key in loaded.paths() if changes.get(key)}
    return loaded.changed(paths) if paths else loaded


def _read(name_or_path: str | PathLike[str], changes: Mapping[str, Any]) -> Rig:
    path = Path(name_or_path)
    if not path.is_file():
        if str(name_or_path) in rig_names():
            path = SHIPPED / f"{name_or_path}.toml"
        elif path.suffix or len(path.parts) > 1:
            raise LabgiError(f"There is no rig file {path}. Check the path.")
        else:
            raise unknown("rig", str(name_or_path), rig_names())
    if path.stat().st_size > LARGEST_BYTES:
        raise LabgiError(f"{path} is over 1 MB, so it is not a rig file. Choose a TOML file.")
    try:
        return parse_rig(path.read_text(encoding="utf-8-sig"), path.stem, path.parent, changes)
    except UnicodeDecodeError:
        raise LabgiError(f"{path} is not UTF-8 text. Save the rig file as UTF-8.") from None
    except LabgiError as error:
        changed = f", with {', '.join(changes)} set" if changes else ""
        raise LabgiError(f"{path}{changed}: {error}") from None


def parse_rig(
    text: str, name: str = "rig", folder: Path = Path(), changes: Mapping[str, Any] | None = None
) -> Rig:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " Put Windows paths in single quotes." if "\\" in text else ""
        raise LabgiError(f"This is not valid TOML: {error}.{hint}") from None
    return Rig.of(with_changes(document, changes or {}), name, folder.absolute())


def parse_value(text: str) -> Any:
    """A value as a rig file has it, but text needs no quotes. Empty text gives None, which is the default."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip() or None  # the rig's own check explains a wrong one


def parse_values(text: str) -> list[Any]:
    """Values between commas, such as 200, 400 or dgi, tv or [32, 32], [64, 64]."""
    try:
        return list(tomllib.loads(f"values = [{text}]")["values"])
    except tomllib.TOMLDecodeError:
        return [parse_value(part) for part in text.split(",") if part.strip()]


def value_text(value: Any) -> str:
    """As `parse_value` reads it."""
    if value is None or isinstance(value, str | Path):
        return str(value or "")
    row = tomlkit.array()
    row.append(toml_value(value))  # within an array, a table is written on one line
    return row.as_string()[1:-1]


def split_assignment(assignment: str) -> tuple[str, str]:
    key, equals, text = assignment.partition("=")
    if not (equals and key.strip()):
        raise LabgiError(f"Cannot read {assignment!r}. Give TABLE.KEY=VALUE, such as timing.rate_hz=500.")
    return key.strip(), text


def parse_changes(assignments: Iterable[str]) -> dict[str, Any]:
    """From texts such as timing.rate_hz=500 to the changes that `load_rig` takes."""
    return {key: parse_value(text) for key, text in map(split_assignment, assignments)}
