"""The tables of a rig file that belong to no driver, and how any table is checked."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from labgi.data.calibration import Region
from labgi.data.errors import LabgiError, translated
from labgi_models.optics.bases import Order
from labgi_models.optics.patterns import Kind, Mode, PatternSequence

T = TypeVar("T")
SHORTEST_WINDOW = 16  # shots in a live image; fewer cannot show whether there is a signal
MOST_PHASE_STEPS = 64  # in a cycle; benches use 3 to 8, and a live view searches this far back
_adapter: Any = cache(TypeAdapter)


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self: T, **values: Any) -> T:
        """A checked copy with these values."""
        return checked(type(self), {**vars(self), **values}, type(self).__name__.lower())


class TimingTable(Table):
    rate_hz: float = Field(default=100.0, gt=0, le=1e6, description="Shots a second")
    exposure_us: float = Field(
        default=1000.0, gt=0, le=60e6, description="Exposure of cameras and detectors, in µs"
    )
    timeout_s: float = Field(
        default=3.0, gt=0, le=600, description="A device silent for this long ends the run"
    )
    start_timeout_s: float = Field(
        default=60.0,
        gt=0,
        le=3600,
        description="Time allowed for opening a device, or for an external clock to start",
    )
    ring_mb: float = Field(default=256.0, gt=0, le=65536, description="Memory for the newest shots, in MB")


class Stepping(Table):
    """Phase stepping by the piezo or the SLM. The steps are spread evenly over one turn."""

    steps: int = Field(
        default=1, ge=1, le=MOST_PHASE_STEPS, description="Steps in a cycle; 1 holds the phase still"
    )
    volts_per_turn: float = Field(default=4.0, description="The piezo's drive for a phase change of 2π, in V")
    start_v: float = Field(default=0.0, description="The piezo's drive at the first step, in V")
    settle_ms: float = Field(default=10.0, ge=0, le=60e3, description="Wait after moving the piezo, in ms")


class Regions(Table):
    reference: Region | None = Field(default=None, description="Top, left, height and width of the image")
    bucket: Region | None = Field(
        default=None, description="The part of the object camera's frame that is summed"
    )
    binning: int = Field(
        default=1, ge=1, le=64, description="Side of the squares of pixels that are averaged"
    )


class Patterns(Table):
    """What the SLM shows: the settings of a `PatternSequence`, with a file in place of its array."""

    kind: Kind = PatternSequence.kind
    shape: tuple[int, int] = Field(default=PatternSequence.shape, description="Rows and columns of cells")
    mode: Mode = PatternSequence.mode
    order: Order = Field(default=PatternSequence.order, description="Of Hadamard patterns")
    inverse_pairs: bool | None = Field(default=None, description="Each pattern is followed by its inverse")
    set_size: int | None = Field(default=None, description="Patterns in a set, counting inverses")
    set_repeats: int = Field(
        default=PatternSequence.set_repeats,
        description="Showings of each random set; 0 repeats the first for ever",
    )
    seed: int = PatternSequence.seed
    oversample: int = Field(
        default=PatternSequence.oversample, description="Far field: pixels across a grain"
    )
    zero_order_px: float = Field(
        default=PatternSequence.zero_order_px, description="Far field: radius of the masked centre, in px"
    )
    balanced: bool = Field(default=False, description="The bucket is the difference of a DMD's two outputs")
    file: Path | None = Field(default=None, description="Your own stack of patterns, in place of kind")

    def sequence(self, stack: NDArray[Any] | None = None) -> PatternSequence:
        """The patterns themselves. `stack` is the (N, h, w) array in `file`, where there is one."""
        with translated():
            return PatternSequence(**self.model_dump(exclude={"file"}), stack=stack)


class Espi(Table):
    """What turns phase into displacement. Nothing here has a default, since it cannot be guessed."""

    wavelength_nm: float | None = Field(default=None, gt=0, description="The laser's wavelength, in nm")
    illumination_deg: float | None = Field(
        default=None, gt=-90, lt=90, description="From the surface's normal"
    )
    viewing_deg: float | None = Field(default=None, gt=-90, lt=90, description="From the surface's normal")


class Live(Table):
    """Where the window and the demo start. The names are checked where the live settings are made."""

    method: str = "auto"
    prior: str = "general"
    motion: Literal["none", "rotation", "translation"] = "none"
    accumulate: bool = True
    shots_per_image: int = Field(default=512, ge=SHORTEST_WINDOW, le=10**6)


def unknown(what: str, name: object, known: Iterable[str]) -> LabgiError:
    known = list(known)
    close = get_close_matches(str(name).lower(), known, n=1)
    cure = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."
    return LabgiError(f"Unknown {what}: {name!r}. {cure}")


def checked(kind: type[T], values: object, table: str) -> T:
    """A table's values as `kind`, which is a `Table` or a driver's dataclass."""
    if not isinstance(values, Mapping):
        raise LabgiError(f"{table} must be a table. Write [{table}] on its own line, with its keys below.")
    if issubclass(kind, BaseModel):
        keys = list(kind.model_fields)
    else:
        keys = [each.name for each in dataclasses.fields(kind) if each.init]  # type: ignore[arg-type]
    for key in values:
        if key not in keys:
            raise unknown(f"key in [{table}]", key, keys)
    try:
        with translated():
            result: T = _adapter(kind).validate_python(values)
    except ValidationError as error:
        raise LabgiError(" ".join(_sentence(table, each) for each in error.errors())) from None
    for key, given in values.items():
        value = getattr(result, key)
        if type(value) in (int, float) and (given is True or given is False or not math.isfinite(value)):
            raise LabgiError(f"[{table}] {key} = {given!r}: Input should be a finite number.")
    return result


def _sentence(table: str, problem: Mapping[str, Any]) -> str:
    if not problem["loc"]:
        return f"[{table}]: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
    key = problem["loc"][0]
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        return f"[{table}] needs the key {key}."
    return f"[{table}] {key} = {problem['input']!r}: {problem['msg'].rstrip('.')}."
