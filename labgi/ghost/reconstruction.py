"""`labgi.reconstruct`: check the inputs, preprocess them, run a method, and check its fit."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from labgi.data.errors import LabgiError, translated
from labgi.data.measurement import Measurement
from labgi.data.notices import Notice
from labgi.ghost.compensation import compensated
from labgi.ghost.estimating import Estimate, Estimator, weights_for
from labgi.ghost.external import run_external
from labgi.ghost.inputs import Inputs, Units, check
from labgi.ghost.methods import METHODS, Method, MethodFunction, find_method
from labgi.ghost.options import Options
from labgi.ghost.preprocessing import Preprocessed, WarmStart
from labgi.ghost.result import Moving, Reconstruction, for_viewing
from labgi_models.bench_model.flaws import Flaws
from labgi_models.compute import find_device, gpu_failure, inference
from labgi_models.ghost.evidence import prior_fits
from labgi_models.ghost.grids import NETWORK_GRID
from labgi_models.motion.kinds import Motion

_NO_SIGNAL = Notice(
    "no_signal",
    "The buckets hold no image for these patterns. Check the alignment, and that these are the patterns that "
    "were shown, in this order; or take more shots.",
)


def reconstruct(
    patterns: Any,
    buckets: ArrayLike | None = None,
    method: str | MethodFunction = "auto",
    prior: str | Path = "general",
    motion: str | Motion | ArrayLike = "auto",
    lag: int | str = "auto",
    device: str = "auto",
    *,
    centre: tuple[float, float] | None = None,
    base_shot: float = 0,
    estimator: str = "likelihood",
    triggers: ArrayLike | None = None,
    time_s: ArrayLike | None = None,
    object_frames: Any = None,
    monitor: ArrayLike | None = None,
    clipped: ArrayLike | None = None,
    flaws: Flaws | Mapping[str, Any] | bool = True,
    tv_weight: float = 1.0,
) -> Reconstruction:
    """The ghost image of some patterns and their buckets, whose gain and offset may be unknown.

    Args:
        patterns: (N, H, W) of any real type: an array, a lazy one such as a session's frames, or a basis
            from `hadamard`, `fourier` or `raster`. Or a whole `Measurement`, with no `buckets`.
        buckets: (N,), or (N, C) for several channels. NaN marks a missing reading.
        method: The name of a method, or your own function or torch module from patterns (N, H, W) and
            buckets (N,) to an image (H, W).
        prior: "general", "digits", "fashion", or the path of your own weights.
        motion: "auto", "none", or the model to fit: "rotation", "translation", "rigid", "affine", "layers" or
            "bending". Or a known `Rotation`, `Translation` or `Trajectory`; or known poses as degrees (N,),
            shifts (N, 2), or rows of degrees, down, right and perhaps scale.
        lag: "auto", or k where `buckets[i + k]` belongs to `patterns[i]`.
        device: "auto", "cpu", "cuda" or "cuda:N".
        centre: The (row, column) of a rotation's centre in pixels, if it is known.
        base_shot: A moving object is drawn where it was this many shots after the first.
        estimator: Of a rotation: "likelihood", "images" or "frames".
        triggers: (N,), the shots' increasing trigger numbers, if some were lost.
        time_s: (N,), when each shot was taken, if they were not evenly spaced.
        object_frames: (N, H, W) from a camera in the object arm, for the estimator "frames".
        monitor: (N,), the laser's power in any unit and with any offset.
        clipped: (N,), true where the detector said that it was at its limit.
        flaws: Fixes or switches off parts of the bench model, as `Flaws` or as a dictionary of its fields.
            False switches off all of them.
        tv_weight: A factor on the weight that `tv` chooses. More gives a flatter image.

    Returns:
        A `Reconstruction`, whose `values` are (H, W) or (C, H, W).

    Raises:
        LabgiError: For bad input, with its cause.
    """
    options = Options(method, prior, motion, lag, centre, base_shot, estimator, device, flaws, tv_weight)  # type: ignore[arg-type]
    given = {
        "buckets": buckets,
        "triggers": triggers,
        "time_s": time_s,
        "object_frames": object_frames,
        "monitor": monitor,
        "clipped": clipped,
    }
    arrays: dict[str, Any] = {name: each for name, each in given.items() if each is not None}
    if isinstance(patterns, Measurement):
        return reconstruct_with(options, replace(patterns, **arrays))
    if buckets is None:
        raise LabgiError("The buckets are missing. Give patterns and buckets, or one Measurement.")
    arrays.setdefault("triggers", None)
    return reconstruct_with(options, Measurement(patterns, **arrays))


def reconstruct_with(
    options: Options, measurement: Measurement, start: WarmStart | None = None
) -> Reconstruction:
    """The same, with the settings in one record. A live run gives what its last image found as `start`."""
    try:
        return _reconstructed(options, measurement, start)
    except (LabgiError, RuntimeError) as error:
        # A live run leaves the GPU by itself, once for all its images.
        if options.device != "auto" or start is not None or (reason := gpu_failure(error)) is None:
            raise
    result = _reconstructed(replace(options, device="cpu"), measurement, start)
    notice = Notice("cpu_fallback", f"The GPU failed, so the image was made on the CPU: {reason}")
    return replace(result, notices=(*result.notices, notice))


@translated()
@inference()
def _reconstructed(options: Options, measurement: Measurement, start: WarmStart | None) -> Reconstruction:
    if options.lag == "auto" and measurement.lag is not None:
        options = replace(options, lag=measurement.lag)
    start, asked = start or WarmStart(), find_method(options.method)
    inputs = check(measurement, find_device(options.device))
    preprocessed, undone = compensated(inputs, options, start, measurement.object_frames)
    notices = [each.notice for each in preprocessed.findings]
    estimate, beats_textbook = _estimated(asked, inputs, preprocessed, options, start, notices)
    entry, trained = asked if asked.load else METHODS[estimate.method], estimate.trained
    is_apt = trained is None or trained.stored is None or prior_fits(preprocessed.shots, trained.stored)
    if not is_apt:
        text = f"The prior {options.prior} does not fit these data, and may invent the picture. Use general."
        notices.append(Notice("prior_mismatch", text))
    rows, columns = estimate.grid
    if rows * columns < 0.9 * min(inputs.dense.pixels, NETWORK_GRID[0] * len(preprocessed.combined)):
        reason = "its weights were trained for" if rows == columns == 64 and trained else "fits in memory"
        text = (
            f"{entry.name} ran on the coarser grid of {rows}×{columns} that {reason}, so fine detail is "
            "lost. dgi keeps it."
        )
        notices.append(Notice("coarse_grid", text))
    unit = 1 if asked.load else inputs.bucket_unit * inputs.pattern_unit**entry.pattern_power
    images, errors, moving = estimate.images, estimate.std, None
    if undone is not None:
        moving = Moving(undone.scene(images, unit), undone.timeline, undone.path, Units.of(inputs))
        images = undone.scene(images, 1).frame(undone.base)
        errors = None if errors is None or undone.foreground else undone.scene(errors, 1).frame(undone.base)
    scaled, std = (
        None if each is None else each.cpu().numpy()[slice(None) if inputs.has_channels else 0]
        for each in (images, errors)
    )
    assert scaled is not None
    return Reconstruction(
        values=np.multiply(scaled, unit, dtype=np.float64).astype(np.float32),
        image=for_viewing(scaled, from_zero=entry.kind not in ("correlation", "external")),
        std=None if std is None else np.multiply(std, unit, dtype=np.float64).astype(np.float32),
        method=entry.name,
        prior=str(options.prior if preprocessed.has_signal else "general") if entry.takes_prior else None,
        has_signal=preprocessed.has_signal,
        fits=preprocessed.has_signal and preprocessed.is_consistent and beats_textbook and is_apt,
        notices=tuple(notices),
        flaws={notice.code: size for notice, size in preprocessed.findings if size is not None},
        trust=replace(preprocessed.trust, prior_fits=is_apt),
        motion=None if undone is None else undone.motion,
        lag=preprocessed.lag,
        inverted=preprocessed.sign < 0,
        outliers=preprocessed.outliers,
        shots=int(preprocessed.fit.used.sum()),
        first_trigger=int(inputs.triggers[0]),
        last_trigger=int(inputs.triggers[-1]),
        grid=estimate.grid,
        weights_sha256=trained.sha256 if trained else None,
        moving=moving,
    )


def _estimated(
    asked: Method,
    inputs: Inputs,
    preprocessed: Preprocessed,
    options: Options,
    start: WarmStart,
    notices: list[Notice],
) -> tuple[Estimate, bool]:
    """The images, and whether they are at least as good as the textbook's."""
    estimator, textbook = Estimator(preprocessed, options), "lsq" if preprocessed.basis else "dgi"
    if not preprocessed.has_signal:
        notices.append(_NO_SIGNAL)
        if asked.kind == "auto":
            general = Estimator(preprocessed, replace(options, prior="general"))
            return general.run("bayes" if preprocessed.may_have_signal else textbook), True
        if not asked.load and weights_for(asked.name, options.prior, inputs.dense.buckets.device):
            text = f"A trained prior would draw something anyway, so this is the {textbook} image."
            notices.append(Notice("prior_not_run", text))
            return estimator.run(textbook), True
    if asked.load:
        images = torch.from_numpy(run_external(asked, inputs, preprocessed)).to(inputs.dense.buckets.device)
        estimate = Estimate(images, asked.name, None, inputs.dense.shape)
    elif asked.kind == "auto":
        estimate = estimator.run(start.method) if start.method else estimator.best()
    else:
        estimate = estimator.run(asked.name)
    if (
        asked.kind == "correlation"
        or not preprocessed.has_signal
        or not estimator.check.trails_textbook(estimate.images, estimate.errors)
    ):
        return estimate, True
    text = f"The image of {estimate.method} predicts unseen buckets worse than the textbook formula does"
    if asked.kind != "auto":
        notices.append(Notice("worse_than_textbook", f"{text}, so it does not suit these data. Use auto."))
        return estimate, False
    # The Gaussian prior assumes least of the object, which may for example be negative in places.
    general = Estimator(preprocessed, replace(options, prior="general"))
    estimate = general.run("bayes")
    if not general.check.trails_textbook(estimate.images, estimate.errors):
        return estimate, True
    cause = "The buckets may not be in proportion to the light, or the object may have moved."
    notices.append(Notice("worse_than_textbook", f"{text}, so this is the {textbook} image. {cause}"))
    return estimator.run(textbook), False
