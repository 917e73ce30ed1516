"""The record in a session's top zarr.json. docs/sessions.md describes the whole layout."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from labgi.data.errors import LabgiError, translated
from labgi.data.json_values import plain
from labgi.data.runs import SourceInfo, Status
from labgi.data.shots import MAX_SHOTS
from labgi.sessions.references import Comparison
from labgi_models.atomic import replacing, with_retries

FORMAT_VERSION = 1
SUFFIX = ".labgi"
TRIGGER, TIME = "trigger", "time_s"
PATTERN_STACK = "pattern_stack"
TRUTH = "truth"  # (C, H, W): a simulated object at the first shot, before any region or binning

ArrayName = Annotated[str, Field(pattern=r"^\w+$")]  # never a path out of the session


class StoredCalibration(BaseModel):
    first_shot: int  # in use from this shot on
    values: dict[str, Any]
    arrays: dict[str, ArrayName]


class StoredReference(BaseModel):
    comparison: Comparison
    arrays: list[ArrayName] = Field(min_length=1)  # a frame for each phase step


class SettingsChange(BaseModel):
    first_shot: int
    values: dict[str, Any]  # by "table.key"


class Record(BaseModel):
    format: Literal["labgi session"] = "labgi session"
    format_version: int = FORMAT_VERSION
    labgi_version: str
    shots: int = Field(default=0, ge=0, le=10 * MAX_SHOTS)  # readers trust this count alone
    simulated: bool
    notes: str = ""
    pixel_size_um: float | None = Field(default=None, gt=0, le=1e9)  # on the object, before binning
    updated_unix_s: float = 0.0
    ended: Literal["completed", "stopped", "failed"] | None = None
    message: str = ""  # why it failed
    channels: list[ArrayName]
    source: SourceInfo
    run: Status = Status()  # the losses and gaps of the whole run, which may have begun before the session
    sequence: dict[str, Any] | None = None
    calibrations: list[StoredCalibration] = []
    changes: list[SettingsChange] = []  # to the rig's settings, which `source` has as at the first shot
    references: list[StoredReference] = []  # of ESPI, in the order in which they came into use
    checked_spans: int | None = Field(default=None, ge=0)  # the rows of the table of checksums that count
    array_checksums: dict[ArrayName, int] = {}  # of the arrays that are not per shot


def is_session(path: Path) -> bool:
    return path.is_dir() and (path.suffix.lower() == SUFFIX or (path / "zarr.json").exists())


def write_json(path: Path, content: object) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(with_retries(path.read_bytes))


@contextmanager
def reading_session(path: Path) -> Iterator[None]:
    """Report a description that lacks a key, or holds a value of the wrong kind, as damage."""
    if not path.exists():
        raise LabgiError(f"There is no session {path}. Check the name.")
    try:
        with translated():
            yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise LabgiError(f"{path} is damaged ({error!r}). Copy the session again.") from error


def write_record(folder: Path, record: Record) -> None:
    group = {"zarr_format": 3, "node_type": "group", "attributes": plain(record.model_dump())}
    write_json(folder / "zarr.json", group)


def read_record(folder: Path) -> Record:
    file = folder / "zarr.json"
    return checked_record(read_json(file).get("attributes", {}) if file.is_file() else {}, folder)


def checked_record(attributes: dict[str, Any], folder: Path) -> Record:
    if attributes.get("format") != "labgi session":
        raise LabgiError(f"{folder} is not a labgi session. Give the folder that a recording made.")
    if attributes["format_version"] > FORMAT_VERSION:
        raise LabgiError(
            f"{folder} has session format {attributes['format_version']}, which is newer than this program's "
            f"({FORMAT_VERSION}). Upgrade labgi to open it."
        )
    try:
        return Record.model_validate(attributes)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise LabgiError(f"{folder} is damaged ({where}: {fault['msg']}). Copy the session again.") from None
