"""The options that say how another set-up's files are read, for each command that reads them."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from labgi.files.choices import ImportOptions


def _import_options(
    patterns: Annotated[
        str | None, Option(help="A file, a folder of frames, or a recipe: hadamard:natural, raster...")
    ] = None,
    column: Annotated[
        list[str] | None, Option(help="The buckets' column or array. Repeat to average.")
    ] = None,
    channels: Annotated[
        bool | None, Option(help="Keep several columns apart, as colours are; or read a matrix as one table.")
    ] = None,
    numbers: Annotated[str | None, Option(help="The column that numbers the patterns, or none.")] = None,
    gaps: Annotated[str | None, Option(help="missing or ignore: a blank line, or a skipped index.")] = None,
    variable: Annotated[str | None, Option(help="The patterns' array.")] = None,
    shape: Annotated[str | None, Option(help="Of flattened or computed patterns, as HxW.")] = None,
    shot_axis: Annotated[str | None, Option(help="first or last.")] = None,
    column_major: Annotated[
        bool | None, Option("--column-major/--row-major", help="Flattened as MATLAB does, or as NumPy does.")
    ] = None,
    pairs: Annotated[bool | None, Option(help="Each pattern was shown with its inverse.")] = None,
    pair_order: Annotated[str | None, Option(help="alternating, halves or columns.")] = None,
    loops: Annotated[int | None, Option(min=1, help="How many times the patterns were shown.")] = None,
    samples_per_pattern: Annotated[float | None, Option(help="Of a raw trace.")] = None,
    first_sample: Annotated[int, Option(help="Where the first pattern begins, from 0.")] = 0,
    sync: Annotated[str | None, Option(help="The column that rises as each pattern begins.")] = None,
    settle: Annotated[float, Option(help="The part of each pattern's samples to leave out.")] = 0.25,
    bucket_region: Annotated[str | None, Option(help="Of an object camera, as --region.")] = None,
    trim: Annotated[bool, Option("--trim", help="Drop surplus patterns or buckets from the end.")] = False,
) -> "ImportOptions":
    from labgi.files.choices import ImportOptions, parse_region, parse_shape

    return ImportOptions(
        patterns=patterns,
        variable=variable,
        column=tuple(column or ()),
        channels=channels,
        numbers=numbers,
        gaps=gaps,
        shape=parse_shape(shape) if shape else None,
        shot_axis=shot_axis,
        column_major=column_major,
        pairs=pairs,
        pair_order=pair_order,
        loops=loops,
        samples_per_pattern=samples_per_pattern,
        first_sample=first_sample,
        sync=sync,
        settle=settle,
        bucket_region=parse_region(bucket_region) if bucket_region else None,
        trim=trim,
    )


def with_import_options(command: Callable[..., None]) -> Callable[..., None]:
    """Put those options in place of a command's last parameter, `reading`, which gets them as one."""
    shared = signature(_import_options).parameters

    @wraps(command)
    def whole(**given: Any) -> None:
        reading = _import_options(**{name: given.pop(name) for name in shared})
        command(**given, reading=reading)

    every = [*list(signature(command).parameters.values())[:-1], *shared.values()]
    vars(whole)["__signature__"] = Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in every])
    whole.__annotations__ = {each.name: each.annotation for each in every}
    return whole
