"""From a file to a saved ghost image, for one input or many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from labgi.data.calibration import Region
from labgi.data.errors import LabgiError, translated
from labgi.data.json_values import plain
from labgi.data.stacks import Stack
from labgi.files.choices import ImportOptions
from labgi.files.destinations import destinations
from labgi.files.images import check_image_output, write_image
from labgi.files.interpretation import DOUBTS
from labgi.files.poses import read_column, read_poses
from labgi.ghost.loading import read_measurement
from labgi.ghost.options import Options
from labgi_models.optics.bases import BasisPatterns


@dataclass(frozen=True, kw_only=True)
class ImageJob:
    """What is done to each input."""

    reading: ImportOptions
    options: Options
    shots: slice
    region: Region | None
    binning: int | None
    pixel_size_um: float | None  # before binning
    overwrite: bool
    with_std: bool = False
    as_figure: bool = False
    by_cycle: bool = False  # one image for each cycle of a repeated basis
    poses: Path | None = None  # the file of known poses; by default the input, if any column is chosen
    pose_columns: Sequence[str] = ()
    time_column: str | None = None  # in that file
    movie: Path | None = None
    movie_frames: int = 0
    path: Path | None = None  # the CSV of the poses

    @translated()
    def run(self, source: Path, output: Path, progress: Callable[[float], object]) -> dict[str, Any]:
        """Save the image, and give its record. `progress` is told how far each pass has come."""
        check_image_output(output, self.overwrite, self.with_std, self.as_figure)
        found = read_measurement(source, self.reading, self.shots, self.region, self.binning)
        options = self.options
        if self.pose_columns or (self.poses and not self.time_column):
            options = replace(options, motion=read_poses(self.poses or source, self.pose_columns, self.shots))
        if self.time_column:
            found = replace(found, time_s=read_column(self.poses or source, self.time_column)[self.shots])
        # Only now, so that a wrong file is refused without the wait for torch.
        from labgi.ghost.cycles import reconstruct_cycles
        from labgi.ghost.reconstruction import reconstruct_with
        from labgi.ghost.record import result_record, save_movie, save_path

        def read(start: int, stop: int) -> NDArray[Any]:
            progress(stop / len(found))
            return stored[start:stop]

        patterns = stored = found.patterns
        if options.lag == "auto" and found.lag is not None:
            options = replace(options, lag=found.lag)
        if not isinstance(patterns, BasisPatterns):
            patterns = Stack(patterns.shape, patterns.dtype, read)
        found = replace(found, patterns=patterns)
        result = reconstruct_cycles(found, options) if self.by_cycle else reconstruct_with(options, found)
        if doubts := tuple(each for each in found.notices if each.code in DOUBTS):
            codes = {each.code for each in doubts}  # the import knows the line, and the recipe's name
            others = tuple(each for each in result.notices if each.code not in codes)
            result = replace(result, notices=doubts + others, fits=result.fits and "order" not in codes)
        notes = [each.text for each in found.notices if each not in doubts]
        record = {**found.origin, "notes": notes, **result_record(result, options), "output": output}
        size_um = self.pixel_size_um and self.pixel_size_um * found.origin["binning"]
        if self.with_std and result.std is None:
            raise LabgiError(
                f"The image of {result.method} has no error for each pixel. Use unrolled or bayes."
            )
        std = result.std if self.with_std else None
        write_image(
            output,
            result.values,
            result.image,
            record,
            self.overwrite,
            pixel_size_um=size_um,
            std=std,
            as_figure=self.as_figure,
        )
        if self.movie is not None:
            size = {"pixel_size_um": size_um} if size_um else {}
            save_movie(self.movie, result, record | size, self.movie_frames, self.overwrite)
        if self.path is not None and result.motion is not None:
            save_path(self.path, result, self.overwrite)
        elif self.path is not None:
            notes.append(f"No motion was found, so {self.path} was not written.")
            record["notes"] = notes
        return dict(plain(record))


def outputs_for(inputs: Sequence[Path], output: Path, kind: str) -> dict[Path, Path]:
    """One input may name its file. Several go to a folder, each under a name of its own."""
    inputs = list(dict.fromkeys(inputs))
    paths = [path.resolve() for path in inputs]
    for names in (
        [p.stem for p in paths],
        [p.name for p in paths],
        [f"{p.parent.name}_{p.name}" for p in paths],
    ):
        if len({name.lower() for name in names}) == len(names):
            break
    return destinations(dict(zip(inputs, names, strict=True)), output, kind, one_file=len(inputs) == 1)
