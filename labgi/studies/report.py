"""What a comparison and a sweep share: their table, their plot and their files."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import LabgiError
from labgi.files import figures
from labgi.files.figures import Picture, Plot, ghost_picture, write_figure
from labgi.files.images import WRITE_SUFFIXES, check_image_output, write_image
from labgi.files.output import check_output, write_csv
from labgi.ghost.record import result_record
from labgi.studies.scoring import Trial

Watch = Callable[[Trial | None], object]
"""Is given each trial as it is made, and None meanwhile. It cancels the rest by returning true."""

_MOST_PICTURES = 15  # in the figure; every image has its own file too


@dataclass(frozen=True, eq=False)
class Study:
    """The result of `labgi.compare` or `labgi.sweep`.

    Attributes:
        kind: "compare" or "sweep".
        varied: "method", or the key of the swept setting.
        trials: In the order in which they were made.
        origin: Where the shots came from.
        truth: What a comparison's images were scored against, if anything.
        label: What was varied, in words.
        unit: That of a swept setting.
        scoring: How a comparison's images were scored, in sentences.
    """

    kind: Literal["compare", "sweep"]
    varied: str
    trials: tuple[Trial, ...] = ()
    origin: Mapping[str, Any] = field(default_factory=dict)
    truth: NDArray[Any] | None = None
    label: str = "Method"
    unit: str = ""
    scoring: str = ""

    @property
    def shown(self) -> list[Trial]:
        """For each method or value, the trial with the most shots."""
        return list({trial.name: trial for trial in sorted(self.trials, key=self._place)}.values())

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The table of the CSV file, as `pandas.DataFrame` takes it. None stands for what is not known."""
        return [self._row(trial) for trial in self.trials]

    def title(self, trial: Trial) -> str:
        return ": ".join(filter(None, (f"{trial.name} {self.unit}".strip(), trial.score_text)))

    def plot(self) -> Plot:
        """The score against the shots, or else against what was varied."""
        by_truth = any(math.isfinite(trial.psnr_db) for trial in self.trials)
        label = "PSNR (dB)" if by_truth else "Held-out residual"

        def scores(trials: Iterable[Trial]) -> list[float]:
            return [trial.psnr_db if by_truth else trial.held_out_residual for trial in trials]

        names = [trial.name for trial in self.shown]
        if self.kind == "compare" and len({trial.shots for trial in self.trials}) > 1:
            groups = {
                name: [t for t in sorted(self.trials, key=self._place) if t.name == name] for name in names
            }
            curves = {name: ([trial.shots for trial in each], scores(each)) for name, each in groups.items()}
            return Plot(curves, "Shots", label, log_x=True)
        x_label = f"{self.label} ({self.unit})" if self.unit else self.label
        try:
            x, y = np.transpose(sorted(zip(map(float, names), scores(self.shown), strict=True))).reshape(
                2, -1
            )
        except ValueError:
            return Plot({"": (names, scores(self.shown))}, x_label, label)
        return Plot({"": (x, y)}, x_label, label, log_x=len(x) > 1 and x[-1] >= 8 * x[0] > 0)

    def figure(self) -> list[Picture | Plot]:
        """The truth, an image for each method or value, and the plot, as `labgi.write_figure` takes them."""
        pictures = [
            ghost_picture(
                trial.result.values,
                self.title(trial),
                trial.pixel_size_um,
            )
            for trial in self.shown
            if trial.result is not None
        ]
        if self.truth is not None:
            pictures.insert(0, ghost_picture(self.truth, "Truth", self.origin.get("pixel_size_um")))
        return [*pictures[:: math.ceil(len(pictures) / _MOST_PICTURES) or 1], self.plot()]

    def _place(self, trial: Trial) -> tuple[int, int]:
        return [each.name for each in self.trials].index(trial.name), trial.shots

    def _row(self, trial: Trial) -> dict[str, Any]:
        result = trial.result
        row = {self.varied: trial.name, "shots": trial.shots}
        row |= {name: getattr(trial, name) for name in ("psnr_db", "ssim", "held_out_residual", "seconds")}
        row |= {
            "method_used": result and result.method,
            "has_signal": result and result.has_signal,
            "fits": result and result.fits,
            **{name: result and asdict(result.trust)[name] for name in ("contrast_to_noise", "split_half")},
            "simulated": bool(self.origin.get("simulated")),
            "warnings": result and " ".join(result.warnings),
            "error": trial.error,
        }
        return {name: None if value != value else value for name, value in row.items()}


@dataclass(frozen=True)
class StudyFolder:
    """Where a study's files go: an image for each trial, KIND.csv, and the figure KIND.png."""

    path: Path
    kind: str
    image_format: str = "tif"
    figure_format: str = "png"
    overwrite: bool = False

    def check(self, stems: Sequence[str]) -> None:
        """Refuse what could not be saved, before the work is done."""
        if self.path.exists() and not self.path.is_dir():
            raise LabgiError(f"{self.path} is a file. Give a folder for the results.")
        for kind, suffixes in ((self.image_format, WRITE_SUFFIXES), (self.figure_format, figures.SUFFIXES)):
            if f".{kind}" not in suffixes:
                raise LabgiError(
                    f"There is no format {kind!r} here. Choose {', '.join(s[1:] for s in suffixes)}."
                )
        for path in (self.table, self.figure):
            check_output(path, self.overwrite)
        for stem in stems:
            check_image_output(self.image(stem), self.overwrite)

    @property
    def table(self) -> Path:
        return self.path / f"{self.kind}.csv"

    @property
    def figure(self) -> Path:
        return self.path / f"{self.kind}.{self.figure_format}"

    def image(self, stem: str) -> Path:
        return self.path / f"{stem}.{self.image_format}"

    def save_image(self, stem: str, trial: Trial, origin: Mapping[str, Any]) -> None:
        if (result := trial.result) is not None and trial.options is not None:
            record = {**origin, **result_record(result, trial.options)}
            write_image(self.image(stem), result.values, result.image, record, self.overwrite)

    def save_summary(self, study: Study, stems: Sequence[str]) -> None:
        """`stems` are those of the study's trials, in their order."""
        if not (rows := study.rows):
            return
        for row, trial, stem in zip(rows, study.trials, stems, strict=False):
            row["image"] = trial.result and self.image(stem).name
        write_csv(self.table, list(rows[0]), (row.values() for row in rows), self.overwrite)
        if any(trial.result for trial in study.trials):
            write_figure(self.figure, study.figure(), {**study.origin, "trials": rows}, self.overwrite)


def file_stems(names: Iterable[str]) -> list[str]:
    """Names that any file system takes, and that differ even where letter case does not count."""
    stems: dict[str, str] = {}
    for name in names:
        stem = first = re.sub(r"[^\w.+-]+", "_", name).strip("_.")[-80:] or "_"
        while stem.lower() in stems:
            stem = f"{first}_{len(stems) + 1}" if stem == first else f"{stem}_"
        stems[stem.lower()] = stem
    return list(stems.values())
