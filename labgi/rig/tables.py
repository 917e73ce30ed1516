"""The tables of a rig file that belong to no driver, and how any table is checked."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from labgi.data.calibration import Region
from labgi.data.errors import LabgiError, translated
from labgi_drivers.keys import Key
from labgi_models.optics.bases import Order
from labgi_models.optics.patterns import Kind, Mode, PatternSequence

T = TypeVar("T")
SHORTEST_WINDOW = 16  # shots in a live image; fewer cannot show whether there is a signal
MOST_PHASE_STEPS = 64  # in a cycle; benches use 3 to 8, and a live view searches this far back
BASES = ("hadamard", "fourier", "raster")
_RANDOM = ("uniform", "binary", "phase")
_adapter: Any = cache(TypeAdapter)


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self: T, **values: Any) -> T:
        """A checked copy with these values."""
        return checked(type(self), {**vars(self), **values}, type(self).__name__.lower())


class TimingTable(Table):
    rate_hz: Annotated[float, Key("Shots a second", "Shot rate")] = Field(default=100.0, gt=0, le=1e6)
    exposure_us: Annotated[float, Key("Of the cameras and the detectors")] = Field(
        default=1000.0, gt=0, le=60e6
    )
    timeout_s: Annotated[float, Key("A device that is silent for this long ends the run", rare=True)] = Field(
        default=3.0, gt=0, le=600
    )
    start_timeout_s: Annotated[
        float, Key("Time allowed for opening a device, or for an external clock to start", rare=True)
    ] = Field(default=60.0, gt=0, le=3600)
    ring_mb: Annotated[float, Key("Memory for the newest shots", "Shot memory", rare=True)] = Field(
        default=256.0, gt=0, le=65536
    )


class Optics(Table):
    pixel_size_um: float | None = Field(
        default=None, gt=0, le=1e9, description="The width on the object of one pixel, before binning"
    )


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

    mode: Annotated[
        Mode, Key("amplitude images the patterns onto the object; far-field makes speckle from phase masks")
    ] = PatternSequence.mode
    kind: Annotated[Kind, Key("A basis, random patterns, or a stack from a file")] = PatternSequence.kind
    file: Annotated[Path | None, Key("Your own stack of patterns", only={"kind": ("stack",)})] = None
    shape: Annotated[
        tuple[int, int], Key("Rows and columns of cells", "Size", only={"kind": (*BASES, *_RANDOM)})
    ] = PatternSequence.shape
    order: Annotated[Order, Key("In which the patterns are shown", only={"kind": ("hadamard",)})] = (
        PatternSequence.order
    )
    sampling_ratio: Annotated[
        float | None, Key("The part of the basis that is shown, from its start", only={"kind": BASES})
    ] = Field(default=None, gt=0, le=1)
    set_size: Annotated[
        int | None, Key("Patterns in a set, counting inverses", only={"kind": (*_RANDOM, "stack")})
    ] = None
    set_repeats: Annotated[
        int, Key("Showings of each random set; 0 repeats the first for ever", only={"kind": _RANDOM})
    ] = PatternSequence.set_repeats
    inverse_pairs: Annotated[
        bool | None,
        Key(
            "Each pattern is followed by its inverse. By default, where the patterns stand for signed values",
            only={"mode": ("amplitude",), "kind": ("hadamard", "fourier", "uniform", "binary", "stack")},
        ),
    ] = None
    balanced: Annotated[
        bool, Key("The bucket is the difference of a DMD's two outputs", only={"mode": ("amplitude",)})
    ] = False
    seed: Annotated[int, Key("Of the random patterns", only={"kind": _RANDOM})] = PatternSequence.seed
    oversample: Annotated[int, Key("Pixels across a grain", only={"mode": ("far-field",)})] = (
        PatternSequence.oversample
    )
    zero_order_px: Annotated[float, Key("Radius of the masked centre", only={"mode": ("far-field",)})] = (
        PatternSequence.zero_order_px
    )

    def sequence(self, stack: NDArray[Any] | None = None) -> PatternSequence:
        """The patterns themselves. `stack` is the (N, h, w) array in `file`, where there is one."""
        with translated():
            whole = PatternSequence(**self.model_dump(exclude={"file", "sampling_ratio"}), stack=stack)
        if self.sampling_ratio is None:
            return whole
        if self.set_size is not None or self.kind not in BASES or whole.period is None:
            raise LabgiError("[patterns] sampling_ratio is for a basis, in place of set_size. Remove one.")
        showings = 1 + whole.paired
        count = max(1, round(self.sampling_ratio * whole.period / showings))
        return dataclasses.replace(whole, set_size=count * showings)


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
    motion: Literal["auto", "none", "rotation", "translation", "rigid", "affine", "bending", "layers"] = (
        "auto"
    )
    accumulate: bool = True
    fading: bool = Field(
        default=False, description="Without accumulate: older shots fade, in place of a window"
    )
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
