"""Patterns and buckets, from whatever files a lab has."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.data.calibration import Calibration, Region, as_region
from labgi.data.errors import LabgiError, translated, whole_number
from labgi.data.measurement import Measurement, shot_range
from labgi.data.notices import Notice
from labgi.data.stacks import Stack
from labgi.files import roles, traces
from labgi.files.choices import ImportOptions
from labgi.files.exported import is_export, open_recording
from labgi.files.formats import open_arrays
from labgi.files.layout import as_stack
from labgi.files.limits import check_loadable
from labgi.files.pattern_generators import is_recipe, recipe_patterns
from labgi.files.stored import Stored
from labgi.files.traces import Series
from labgi.sessions.layout import is_session


def load_measurement(
    path: str | PathLike[str],
    patterns: str | PathLike[str] | None = None,
    *,
    shots: slice = slice(None),
    region: tuple[int, int, int, int] | None = None,
    binning: int | None = None,
    **options: Any,
) -> Measurement:
    """Read a session, or another set-up's files. docs/importing.md lists the formats and layouts.

    Args:
        path: A session, or the file that holds the buckets, and perhaps the patterns too.
        patterns: The patterns' own file or folder, or a recipe such as "hadamard:natural".
        shots: The range of shots to keep.
        region: The part of each pattern to keep, as (top, left, height, width) in pixels.
        binning: The side of the squares of pixels that are averaged.
        options: What the files cannot say about themselves: the fields of `ImportOptions`.

    Returns:
        Patterns (N, H, W), which stay on disk if they are large, with buckets (N,) in the file's own unit.
    """
    if unknown := options.keys() - {each.name for each in fields(ImportOptions)}:
        raise LabgiError(f"There is no import option {min(unknown)!r}. docs/importing.md lists them.")
    if isinstance(options.get("column"), str):
        options["column"] = (options["column"],)
    if options.get("shape") is not None:
        options["shape"] = tuple(whole_number("Each side of a shape", side) for side in options["shape"])
    options["bucket_region"] = as_region(options.get("bucket_region"))
    chosen = ImportOptions(patterns=None if patterns is None else fspath(patterns), **options)
    return read_measurement(Path(path), chosen, shots, as_region(region), binning)


@translated()
def read_measurement(
    path: Path,
    options: ImportOptions,
    shots: slice = slice(None),
    region: Region | None = None,
    binning: int | None = None,
) -> Measurement:
    """`region` and `binning` replace those that a session was recorded with."""
    pixels: dict[str, Any] = {"region": region, "binning": binning, "bucket_region": options.bucket_region}
    pixels = {name: value for name, value in pixels.items() if value is not None}
    as_it_is = replace(options, bucket_region=None) == ImportOptions()
    if is_session(path) or (as_it_is and is_export(path)):
        if not as_it_is:
            raise LabgiError(f"{path} is a session, which knows its layout. Leave out the import options.")
        session = open_recording(path)
        return session.measurement(shots, replace(session.calibration, **pixels))

    notices: list[Notice] = []
    patterns, buckets, seen = _import(path, options, notices)
    rows, crop = shot_range(shots, len(buckets)), Calibration(**pixels).cropped
    given = {
        name: value for name, value in asdict(options).items() if value != getattr(ImportOptions(), name)
    }
    return Measurement(
        patterns.part(rows).map(crop),
        buckets[shots],
        np.arange(len(buckets))[shots],
        tuple(notices),
        {"input": str(path), "import": given, "region": region, "binning": binning or 1},
        object_frames=seen.part(rows).map(crop)
        if seen is not None and seen.shape == patterns.shape
        else None,
    )


def read_patterns(path: Path) -> NDArray[Any]:
    """The whole stack of patterns (N, H, W) in a file or a folder."""
    stored = roles.pattern_source(open_arrays(path), None, 0, str(path))
    check_loadable(path, stored.nbytes)
    return as_stack(stored, None, ImportOptions(), str(path), [])[:]


def _import(path: Path, options: ImportOptions, notices: list[Notice]) -> tuple[Stack, Series, Stack | None]:
    """The patterns, their buckets, and the object camera's frames if the buckets came from those."""
    arrays, where = open_arrays(path), str(path)
    together = options.patterns is None or Path(options.patterns) == path
    if together and all(len(each.sides) == 1 for each in arrays.values()):
        raise roles.no_patterns(where)
    spoken_for = (options.sync, options.variable if together else None)
    free = {name: each for name, each in arrays.items() if name not in spoken_for} or arrays
    sources = roles.bucket_sources(free, options.column, where, together and not options.variable, notices)
    readings, seen = _readings(sources, options, path, notices)
    buckets = _from_trace(readings, arrays, options, path, notices)

    if (recipe := options.patterns) and is_recipe(recipe) and not Path(recipe).exists():
        if options.pairs is None and traces.looks_paired(buckets):
            options = replace(options, pairs=True)
        patterns = recipe_patterns(
            recipe, options.shape, len(buckets) // (2 if options.pairs else 1), notices
        )
    else:
        where = options.patterns or where
        if together:  # a column is named after the array that it was cut from
            taken = {name if name in arrays else name.rpartition(" ")[0] for name in sources}
            stored = {name: each for name, each in arrays.items() if name not in taken}
        else:
            stored = roles.as_matrix(open_arrays(Path(where)))
        array = roles.pattern_source(stored, options.variable, len(buckets), where)
        patterns = as_stack(array, len(buckets), options, where, notices)
    return *_matched(patterns, buckets, options, notices), seen


def _readings(
    sources: Mapping[str, Stored], options: ImportOptions, path: Path, notices: list[Notice]
) -> tuple[Series, Stack | None]:
    """The mean of the chosen series. An object camera's frames are summed, and also returned."""
    series, frames = [], None
    for name, source in sources.items():
        source.check()
        if len(source.sides) == 1:
            if options.bucket_region:
                raise LabgiError(f'"{name}" is not a camera stack. Leave out --bucket-region.')
            values = source.read().astype(np.float64)
        else:
            frames = as_stack(source, None, ImportOptions(shot_axis=options.shot_axis), str(path), notices)
            crop = Calibration(region=options.bucket_region).cropped
            values = np.concatenate([crop(block).sum((1, 2), np.float64) for block in frames.blocks()])
            notices.append(
                Notice(
                    "frames_summed",
                    f"Each bucket is the sum of {'a region of ' if options.bucket_region else ''}one frame.",
                )
            )
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            raise LabgiError(
                f'{path}: "{name}" holds NaN or infinity in {len(bad)} of its values, first in number '
                f"{bad[0] + 1}. Give every shot a number."
            )
        series.append(values)
    if len({len(values) for values in series}) > 1:
        raise LabgiError("The chosen columns differ in length, so they cannot be averaged. Choose one.")
    return np.asarray(np.mean(series, axis=0)), frames


def _from_trace(
    readings: Series, arrays: Mapping[str, Stored], options: ImportOptions, path: Path, notices: list[Notice]
) -> Series:
    if options.sync:
        sync = dict([roles.named(roles.all_series(arrays), options.sync, "sync", str(path))])
        edges = traces.sync_edges(_readings(sync, ImportOptions(), path, notices)[0], options.first_sample)
    elif options.samples_per_pattern:
        edges = traces.even_edges(len(readings), options.first_sample, options.samples_per_pattern)
    else:
        return readings[options.first_sample :]
    return _averaged(readings, edges, options, notices)


def _averaged(trace: Series, edges: Series, options: ImportOptions, notices: list[Notice]) -> Series:
    buckets = traces.averaged(trace, edges, options.settle)
    notices.append(
        Notice(
            "trace_averaged",
            f"The trace is averaged over {len(buckets):,} steps of {np.median(np.diff(edges)):g} samples, "
            f"leaving out the first {options.settle:.0%} of each.",
        )
    )
    return buckets


def _matched(
    patterns: Stack, buckets: Series, options: ImportOptions, notices: list[Notice]
) -> tuple[Stack, Series]:
    """One bucket for each pattern. Unequal counts are explained only on the evidence of the readings."""
    count, pairs = len(patterns), options.pairs
    timed = bool(options.sync or options.samples_per_pattern)
    if len(buckets) != count and not options.trim:
        for steps in (2 * count, count) if pairs is not False else (count,):
            step_values, stepped = buckets, not timed and traces.looks_stepped(buckets, steps)
            found: list[Notice] = []
            if stepped:
                edges = traces.even_edges(len(buckets), 0, len(buckets) / steps)
                step_values = _averaged(buckets, edges, options, found)
            if len(step_values) == steps and (steps == count or pairs or traces.looks_paired(step_values)):
                notices.extend(found)
                buckets, pairs = step_values, pairs or steps != count
                break
    if pairs:
        if len(buckets) == count:  # the inverses were saved too
            both = patterns
            patterns = Stack(
                (count // 2, *both.shape[1:]),
                np.float32,
                lambda start, stop: np.subtract(*_alternate(both[2 * start : 2 * stop]), dtype=np.float32),
            )
        buckets = np.subtract(*_alternate(buckets))
        notices.append(
            Notice(
                "pairs_subtracted",
                "Each bucket is a pattern's reading less that of its inverse, which follows it.",
            )
        )
    # A recording usually runs on after the last pattern; a list of buckets has no such excuse.
    runs_on = timed and not options.sync and len(buckets) > len(patterns)
    if len(buckets) != len(patterns) and not (options.trim or runs_on):
        raise LabgiError(_mismatch(len(patterns), len(buckets), timed or bool(pairs)))
    kept = min(len(buckets), len(patterns))
    if not kept:
        raise LabgiError("No bucket is left. Check --first-sample.")
    if len(buckets) != len(patterns):
        notices.append(
            Notice(
                "trimmed",
                f"The first {kept:,} of {len(patterns):,} patterns and {len(buckets):,} buckets are used.",
            )
        )
    return patterns.part(range(kept)), buckets[:kept]


def _alternate(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    return values[0 : len(values) - 1 : 2], values[1::2]


def _mismatch(patterns: int, buckets: int, explained: bool) -> str:
    cures = ["if both start together and only the end is missing, add --trim"]
    if buckets >= 2 * patterns and not explained:
        cures.insert(0, "if this is a raw trace, give --samples-per-pattern (and --first-sample), or --sync")
    if buckets == 2 * patterns and not explained:
        cures.insert(0, "if each pattern was followed by its inverse, add --pairs")
    return (
        f"There are {patterns:,} patterns but {buckets:,} buckets. Check that the files belong together; "
        f"{'; '.join(cures)}."
    )
