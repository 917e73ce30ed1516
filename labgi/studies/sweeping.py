"""`labgi.sweep`: one run for each value of a setting."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from labgi.acquisition.run import Acquisition
from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError, translated
from labgi.diagnostics.validity import after_changes
from labgi.live.settings import LiveSettings
from labgi.rig import Rig, load_rig
from labgi.rig.loading import value_text
from labgi.rig.settings import sweepable
from labgi.sessions.layout import SUFFIX
from labgi.sessions.session import open_session
from labgi.sessions.writer import check_new_session
from labgi.studies.comparing import MOST_TRIALS, own_truth
from labgi.studies.plans import Plan, finite_plan, record_to_plan
from labgi.studies.report import Study, StudyFolder, Watch, file_stems
from labgi.studies.scoring import Scorer, Trial
from labgi_models.compute import CancelledError, cancellable, stop_if_cancelled


def sweep(
    rig: str | PathLike[str] | Rig,
    key: str,
    values: Iterable[Any],
    folder: str | PathLike[str] | StudyFolder,
    shots: int | None = None,
    *,
    cycles: int | None = None,
    until_steady: float | None = None,
    calibration: Calibration | None = None,
    watch: Watch = lambda _: False,
) -> Study:
    """Record, reconstruct and score one run for each value. A run that fails is noted, and the next begins.

    Args:
        rig: A rig file, the name of a shipped rig, or a `Rig`. Its [live] table chooses the method.
        key: The setting, such as "timing.exposure_us".
        values: Its values, in the order in which they are run. One may be repeated.
        folder: For a session and an image of each value, sweep.csv and the figure sweep.png.
        shots: Of each run. `cycles` and `until_steady` also end a run, as in `labgi.record`.
        calibration: One that was measured on this rig. Each run keeps the parts that its value cannot spoil.
        watch: Is given each `Trial` as it is made, and None meanwhile. It cancels by returning true.

    Returns:
        A `Study`, with a trial for each value. Ctrl+C leaves the files of those so far.
    """
    rig, plan, values = load_rig(rig), finite_plan(shots, cycles, until_steady), list(values)
    if not 0 < len(values) <= MOST_TRIALS:
        raise LabgiError(f"A sweep takes from 1 to {MOST_TRIALS:,} values, not {len(values):,}.")
    _check_any_works(rig, key, values)
    folder = folder if isinstance(folder, StudyFolder) else StudyFolder(Path(folder), "sweep")
    texts = [value_text(value) for value in values]
    stems = file_stems(f"{key.rpartition('.')[2]}-{text}" for text in texts)
    sessions = [folder.path / f"{stem}{SUFFIX}" for stem in stems]
    for path in sessions:
        check_new_session(path)
    folder.check(stems)
    study = empty_sweep(rig, key)
    try:
        for value, text, stem, path in zip(values, texts, stems, sessions, strict=True):
            try:
                with translated(), cancellable(lambda: bool(watch(None))):
                    source = Acquisition(load_rig(rig, {key: value}))
                    if calibration is not None:
                        source.calibration = after_changes(calibration, source.calibration, [key])
                    trial, origin = _run(source, path, plan, f"{key} = {text}", text, watch)
                    folder.save_image(stem, trial, origin)
            except LabgiError as error:
                trial = Trial(text, error=str(error))
            except CancelledError:
                trial = Trial(text, error="The sweep was cancelled. The session holds the shots so far.")
            study = replace(study, trials=(*study.trials, trial))
            if watch(trial):
                break
    finally:
        folder.save_summary(study, stems)
    return study


def empty_sweep(rig: Rig, key: str) -> Study:
    setting, origin = sweepable(rig).get(key), {"rig": rig.name, "simulated": rig.simulated}
    return Study(
        "sweep", key, (), origin, None, *((setting.key.label, setting.unit) if setting else (key, ""))
    )


def _run(
    source: Acquisition, path: Path, plan: Plan, notes: str, name: str, watch: Watch
) -> tuple[Trial, dict[str, Any]]:
    options = LiveSettings().starting_from(source.rig.live).options
    record_to_plan(source, path, plan, f"Sweep: {notes}", lambda _: watch(None))
    session = open_session(path)
    stop_if_cancelled()
    if session.info.kind != "ghost":
        return Trial(name, len(session)), {}
    measurement = session.measurement()
    trial = Scorer(measurement, own_truth(measurement)).trial(name, options, len(measurement))
    return trial, dict(measurement.origin)


def _check_any_works(rig: Rig, key: str, values: list[Any]) -> None:
    """A misspelt key is a mistake in the command, and not a run that failed."""
    errors = []
    for value in values:
        try:
            load_rig(rig, {key: value})
        except LabgiError as error:
            errors.append(error)
        else:
            return
    raise errors[0]
