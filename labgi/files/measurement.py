"""Patterns and buckets, from whatever files a lab has."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.calibration import Calibration, Region
from labgi.errors import LabgiError, translated
from labgi.files import roles, traces
from labgi.files.choices import ImportOptions
from labgi.files.formats import open_arrays
from labgi.files.layout import as_stack
from labgi.files.recipes import is_recipe, recipe_patterns
from labgi.files.stacks import Stack
from labgi.files.stored import Stored
from labgi.files.traces import Series
from labgi.sessions.layout import is_session


@dataclass(frozen=True, eq=False)
class Measurement:
    """What `labgi.reconstruct` takes. The patterns stay on disk if they are large."""

    patterns: Stack
    buckets: Series
    triggers: NDArray[np.int64]  # with a jump where shots were lost
    notes: tuple[str, ...] = ()  # what was inferred, in sentences
    origin: Mapping[str, Any] = field(default_factory=dict)  # saved with each result
    lag: int | None = None  # as measured at the bench
    object_frames: Stack | None = None  # of a camera in the object arm, for the estimator "frames"

    def __len__(self) -> int:
        return len(self.buckets)

    def cropped(self, region: Region | None, binning: int) -> "Measurement":
        if region is None and binning == 1:
            return self
        crop, seen = Calibration(region=region, binning=binning).cropped, self.object_frames
        return replace(
            self,
            patterns=self.patterns.map(crop),
            object_frames=seen.map(crop) if seen is not None and seen.shape == self.patterns.shape else None,
            origin={**self.origin, "region": region, "binning": binning},
        )


def shot_range(shots: slice, count: int) -> range:
    rows = range(count)[shots]
    if not rows:
        raise LabgiError(f"That range holds none of the {count:,} shots. Choose one within 0:{count}.")
    return rows


@translated()
def load_measurement(
    path: str | PathLike[str],
    patterns: str | PathLike[str] | None = None,
    shots: slice = slice(None),
    **options: Any,
) -> Measurement:
    """Read a session, or the buckets in `path` with the patterns in it or in `patterns`.

    `options` are the fields of `ImportOptions`.
    """
    if isinstance(options.get("column"), str):
        options["column"] = (options["column"],)
    chosen = ImportOptions(patterns=None if patterns is None else fspath(patterns), **options)
    return read_measurement(Path(path), chosen, shots)


def read_measurement(path: Path, options: ImportOptions, shots: slice = slice(None)) -> Measurement:
    if is_session(path):
        from labgi.sessions.session import open_session  # which builds on this module

        if replace(options, bucket_region=None) != ImportOptions():
            raise LabgiError(
                f"{path} is a session, which knows its own layout. Leave out the import options."
            )
        return open_session(path).measurement(shots, options.bucket_region)

    notes: list[str] = []
    arrays = open_arrays(path)
    together = options.patterns is None or Path(options.patterns) == path
    if together and all(len(each.sides) == 1 for each in arrays.values()):
        roles.pattern_source(arrays, None, 0, str(path))  # says how to give them
    others = {name: each for name, each in arrays.items() if not together or name != options.variable}
    sources = roles.bucket_sources(
        others or arrays, options.column, str(path), together and not options.variable, notes
    )
    readings = _readings(sources, options, path, notes)
    buckets = _from_trace(readings, arrays, options, path, notes)

    if options.patterns and is_recipe(options.patterns) and not Path(options.patterns).exists():
        if options.pairs is None:
            options = replace(options, pairs=traces.looks_paired(buckets) or None)
        patterns = recipe_patterns(
            options.patterns, options.shape, len(buckets) // (2 if options.pairs else 1), notes
        )
    else:
        where = Path(options.patterns or path)
        if together:
            taken = {name.rpartition(" ")[0] if name not in arrays else name for name in sources}
            stored = {name: each for name, each in arrays.items() if name not in taken}
        else:
            stored = roles.as_matrix(open_arrays(where))
        array = roles.pattern_source(stored, options.variable, len(buckets), str(where))
        patterns = as_stack(array, len(buckets), options, str(where), notes)

    patterns, buckets = _matched(patterns, buckets, options, notes)
    chosen = {name: getattr(options, name) for name in options.__slots__}
    given = {name: value for name, value in chosen.items() if value != getattr(ImportOptions(), name)}
    origin = {"input": str(path), "import": given}
    rows = shot_range(shots, len(buckets))
    return Measurement(patterns.part(rows), buckets[shots], np.array(rows), tuple(notes), origin)


def _readings(sources: Mapping[str, Stored], options: ImportOptions, path: Path, notes: list[str]) -> Series:
    """The mean of the chosen series. An object camera's frames are summed."""
    series = []
    for name, source in sources.items():
        source.check()
        if len(source.sides) == 1:
            if options.bucket_region:
                raise LabgiError(f'"{name}" is not a camera stack. Leave out --bucket-region.')
            values = source.read().astype(np.float64)
        else:
            frames = as_stack(source, None, ImportOptions(shot_axis=options.shot_axis), str(path), notes)
            crop = Calibration(region=options.bucket_region).cropped
            values = np.concatenate([crop(block).sum((1, 2), np.float64) for block in frames.blocks()])
            notes.append(
                f"Each bucket is the sum of {'a region of ' if options.bucket_region else ''}one frame."
            )
        if len(bad := np.flatnonzero(~np.isfinite(values))):
            raise LabgiError(
                f'{path}: "{name}" holds NaN or infinity in {len(bad)} of its values, first in number '
                f"{bad[0] + 1}. Give every shot a number."
            )
        series.append(values)
    if len({len(values) for values in series}) > 1:
        raise LabgiError("The chosen columns differ in length, so they cannot be averaged. Choose one.")
    return np.asarray(np.mean(series, axis=0))


def _from_trace(
    readings: Series, arrays: Mapping[str, Stored], options: ImportOptions, path: Path, notes: list[str]
) -> Series:
    if options.sync:
        sync = dict([roles.named(roles.all_series(arrays), options.sync, "sync", str(path))])
        edges = traces.sync_edges(_readings(sync, ImportOptions(), path, notes), options.first_sample)
    elif options.samples_per_pattern:
        edges = traces.even_edges(len(readings), options.first_sample, options.samples_per_pattern)
    else:
        return readings[options.first_sample :]
    return _averaged(readings, edges, options, notes)


def _averaged(trace: Series, edges: Series, options: ImportOptions, notes: list[str]) -> Series:
    buckets = traces.averaged(trace, edges, options.settle)
    notes.append(
        f"The trace is averaged over {len(buckets):,} steps of {np.median(np.diff(edges)):g} samples, "
        f"leaving out the first {options.settle:.0%} of each."
    )
    return buckets


def _matched(
    patterns: Stack, buckets: Series, options: ImportOptions, notes: list[str]
) -> tuple[Stack, Series]:
    """One bucket for each pattern. Unequal counts are explained only on the evidence of the readings."""
    count, pairs = len(patterns), options.pairs
    timed = bool(options.sync or options.samples_per_pattern)
    if len(buckets) != count and not options.trim:
        for steps in (2 * count, count) if pairs is not False else (count,):
            step_values, stepped = buckets, not timed and traces.looks_stepped(buckets, steps)
            if stepped:
                edges = traces.even_edges(len(buckets), 0, len(buckets) / steps)
                step_values = _averaged(buckets, edges, options, found := [])
            if len(step_values) == steps and (steps == count or pairs or traces.looks_paired(step_values)):
                notes.extend(found if stepped else [])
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
        notes.append("Each bucket is a pattern's reading less that of its inverse, which follows it.")
    # A recording usually runs on after the last pattern; a list of buckets has no such excuse.
    if len(buckets) != len(patterns) and not (
        options.trim or (timed and not options.sync and len(buckets) > len(patterns))
    ):
        raise LabgiError(_mismatch(len(patterns), len(buckets), timed or bool(pairs)))
    kept = min(len(buckets), len(patterns))
    if not kept:
        raise LabgiError("No bucket is left. Check --first-sample.")
    if len(buckets) != len(patterns):
        notes.append(
            f"The first {kept:,} of {len(patterns):,} patterns and {len(buckets):,} buckets are used."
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
