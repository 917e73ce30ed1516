"""`labgi.compare`: several methods on the same shots."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labgi.acquisition.replay import with_basis_recognised
from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError, whole_number
from labgi.data.measurement import Measurement
from labgi.data.stacks import Stack
from labgi.files.exported import is_export, open_recording
from labgi.files.images import read_image
from labgi.ghost.loading import load_measurement
from labgi.ghost.methods import MethodFunction, find_method
from labgi.ghost.options import Options
from labgi.sessions.layout import is_session
from labgi.sessions.session import Session
from labgi.studies.report import Study, StudyFolder, Watch, file_stems
from labgi.studies.scoring import FEWEST_SHOTS, Scorer
from labgi_models.compute import CancelledError, cancellable

MOST_TRIALS = 1000
_HELD_BYTES = 2**29  # of patterns that are read once, and not again for every image

Methods = Sequence[str | MethodFunction] | Mapping[str, str | MethodFunction | Options]


def compare(
    data: str | PathLike[str] | Session | Measurement,
    methods: Methods,
    shots: Sequence[int] = (),
    truth: ArrayLike | str | PathLike[str] | None = None,
    *,
    options: Options | None = None,
    folder: str | PathLike[str] | StudyFolder | None = None,
    watch: Watch = lambda _: False,
) -> Study:
    """Reconstruct the same shots by several methods, and score each image. One that fails does not end it.

    Args:
        data: A session, a file that `load_measurement` reads with no options, or a `Measurement`.
        methods: Their names, or your own functions. Or a dictionary from a label to one, or to `Options`.
        shots: The numbers of shots to try, each counted from the first. By default, all of them.
        truth: The object, as an array or a picture's path. By default a simulated session's own. With none,
            each method is scored by how well it predicts buckets that are hidden from it.
        options: What the methods share, such as the lag. The prior goes to those that take one.
        folder: Also save each image, compare.csv and the figure compare.png here.
        watch: Is given each `Trial` as it is made, and None meanwhile. It cancels the rest by returning true.

    Returns:
        A `Study`, with a trial for each method and number of shots.
    """
    named = _named(methods, options or Options())
    measurement = _measurement(data)
    counts = sorted({whole_number("A number of shots", count, least=2) for count in shots}) or [
        len(measurement)
    ]
    if counts[-1] > len(measurement):
        raise LabgiError(f"There are only {len(measurement):,} shots, so {counts[-1]:,} cannot be tried.")
    if len(named) * len(counts) > MOST_TRIALS:
        raise LabgiError(f"That is over {MOST_TRIALS:,} images. Choose fewer methods or numbers of shots.")
    if isinstance(truth, str | PathLike):
        truth = _cropped(read_image(Path(truth), unit=True), measurement)
    elif truth is None:
        truth = own_truth(measurement)
    if truth is None and len(measurement) < FEWEST_SHOTS:
        raise LabgiError(f"Under {FEWEST_SHOTS} shots, none can be held out for a score. Give the truth.")
    scorer = Scorer(measurement, truth)
    study = Study("compare", "method", (), measurement.origin, scorer.truth, scoring=scorer.explanation)
    wanted = [(name, count) for name in named for count in counts]
    stems = file_stems(f"{name}-{count}" for name, count in wanted)
    if folder is not None:
        folder = folder if isinstance(folder, StudyFolder) else StudyFolder(Path(folder), "compare")
        folder.check(stems)
    with suppress(CancelledError), cancellable(lambda: bool(watch(None))):
        for name, count in wanted:
            study = replace(study, trials=(*study.trials, scorer.trial(name, named[name], count)))
            if watch(study.trials[-1]):
                break
    if folder is not None:
        save_comparison(study, folder)
    return study


def save_comparison(study: Study, folder: StudyFolder) -> None:
    stems = file_stems(f"{trial.name}-{trial.shots}" for trial in study.trials)
    folder.check(stems)
    for stem, trial in zip(stems, study.trials, strict=True):
        folder.save_image(stem, trial, study.origin)
    folder.save_summary(study, stems)


def own_truth(measurement: Measurement) -> NDArray[Any] | None:
    """The simulated object of the session that these shots came from, on their grid."""
    path = Path(measurement.origin.get("input", ""))
    if not measurement.origin.get("simulated") or not (is_session(path) or is_export(path)):
        return None
    session = open_recording(path)
    # The truth is that of the first shot, and the object may have moved since.
    if (truth := session.truth) is None or measurement.triggers[0] != session.triggers[0]:
        return None
    truth = _cropped(truth, measurement)
    return truth if truth.shape[-2:] == measurement.patterns.shape[1:] and np.ptp(truth) else None


def _cropped(truth: NDArray[Any], measurement: Measurement) -> NDArray[Any]:
    """A truth of the whole field gets the region and the binning of the patterns."""
    stored = measurement.origin.get("calibration", measurement.origin)
    if truth.shape[-2:] == measurement.patterns.shape[1:]:
        return truth
    return Calibration(region=stored.get("region"), binning=stored.get("binning", 1)).cropped(truth)


def _measurement(data: str | PathLike[str] | Session | Measurement) -> Measurement:
    if not isinstance(data, Measurement):
        data = data.measurement() if isinstance(data, Session) else load_measurement(data)
    if len(data.patterns) != len(data):
        raise LabgiError(f"There are {len(data.patterns):,} patterns, but {len(data):,} buckets.")
    data = with_basis_recognised(data)
    if isinstance(data.patterns, Stack) and data.patterns.nbytes <= _HELD_BYTES:
        return replace(data, patterns=data.patterns[:])
    return data


def _named(methods: Methods, shared: Options) -> dict[str, Options]:
    if isinstance(methods, str) or not methods:
        raise LabgiError("Give a list of the methods to compare, such as dgi, tv and auto.")
    if not isinstance(methods, Mapping):
        labelled: dict[str, str | MethodFunction] = {}
        for method in dict.fromkeys(methods):
            name = find_method(method).name
            labelled[f"{name} {len(labelled) + 1}" if name in labelled else name] = method
        methods = labelled
    return {
        str(name): each
        if isinstance(each, Options)
        else replace(shared, method=each, prior=shared.prior if find_method(each).takes_prior else "general")
        for name, each in methods.items()
    }
