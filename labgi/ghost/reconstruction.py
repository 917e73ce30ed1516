"""`labgi.reconstruct`: check, mend, estimate."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from labgi.data.errors import translated
from labgi.ghost.estimating import choose_method, estimate, weights_for
from labgi.ghost.external import run_external
from labgi.ghost.inputs import check
from labgi.ghost.mending import Expected, Mended, mend
from labgi.ghost.methods import METHODS, MethodFunction, find_method
from labgi.ghost.options import Options
from labgi.ghost.result import Reconstruction, for_viewing
from labgi_models.compute import find_device, inference
from labgi_models.ghost.evidence import prior_fits
from labgi_models.ghost.systems import DIRECT_LIMIT, MAX_VALUES
from labgi_models.ghost.trust import assess
from labgi_models.motion.kinds import Motion


def reconstruct(
    patterns: Any,
    buckets: ArrayLike,
    method: str | MethodFunction = "auto",
    prior: str | Path = "general",
    motion: str | Motion = "none",
    lag: int | str = "auto",
    device: str = "auto",
    *,
    centre: tuple[float, float] | None = None,
    base_shot: float = 0,
    estimator: str = "likelihood",
    triggers: ArrayLike | None = None,
    object_frames: Any = None,
) -> Reconstruction:
    """The ghost image of `patterns` (N, H, W) and `buckets` (N,), whose gain and offset may be unknown.

    `patterns` may be a lazy array, such as a session's frames. `triggers` numbers the shots where some were
    lost. `object_frames` serves the estimator "frames". Bad input raises `LabgiError`.
    """
    options = Options(method, prior, motion, lag, centre, base_shot, estimator, device)
    return reconstruct_with(options, patterns, buckets, triggers, object_frames)


@translated()
@inference()
def reconstruct_with(
    options: Options,
    patterns: Any,
    buckets: ArrayLike,
    triggers: ArrayLike | None = None,
    object_frames: Any = None,
    expected: Expected | None = None,
    choose: Callable[[Mended, Options, torch.device], str] = choose_method,
) -> Reconstruction:
    """The same, where a live run says what it has found so far and how `auto` is to choose."""
    device = find_device(options.device)
    inputs = check(patterns, buckets, triggers, device)
    mended = mend(inputs, options, expected or Expected(), object_frames)
    frame, warnings = mended.frame, mended.warnings
    asked = find_method(options.method)
    method, prior = asked.name, options.prior
    if asked.kind == "auto" and mended.has_signal:
        method = choose(mended, options, device)
    elif asked.kind == "auto":
        # So few shots may hold a coarse image that they cannot prove.
        method, prior = "bayes" if len(frame) < 100 else "dgi", "general"
    trained = None if asked.load else weights_for(method, prior, device)
    if not mended.has_signal:
        warnings.append(
            "The buckets hold no image for these patterns. Check the alignment, or take more shots."
        )
        if trained:
            warnings.append("A trained prior would draw something anyway, so this is the dgi image.")
            method, trained = "dgi", None
    fits = trained is None or trained.stored is None or prior_fits(frame, trained.stored)
    if not fits:
        warnings.append(
            f"The prior {options.prior} does not fit these data, and may invent the picture. Use general."
        )
    entry = asked if asked.load else METHODS[method]
    if entry.kind == "solver" and frame.pixels > DIRECT_LIMIT and len(frame) * frame.pixels > MAX_VALUES:
        warnings.append(
            f"So many patterns do not fit in memory, so {method} ran on a coarser grid; dgi does not."
        )
    unit = inputs.bucket_unit * inputs.pattern_unit**entry.pattern_power
    if asked.load:
        level = inputs.bucket_level * (-1 if mended.found.inverted else 1)
        readings = frame.buckets.cpu().numpy() * inputs.bucket_unit + level
        unit, scaled = 1, run_external(asked, frame.gather().cpu().numpy() * inputs.pattern_unit, readings)[0]
    else:
        scaled = estimate(frame, method, trained)[0].cpu().numpy()
    return Reconstruction(
        values=(scaled.astype(np.float64) * unit).astype(np.float32),
        image=for_viewing(scaled, from_zero=entry.kind != "correlation"),
        method=method,
        prior=str(prior) if entry.takes_prior else None,
        motion=mended.found.motion,
        lag=mended.found.lag,
        has_signal=mended.has_signal,
        warnings=tuple(warnings),
        inverted=mended.found.inverted,
        outliers=mended.outliers,
        shots=len(frame),
        first_trigger=int(inputs.triggers[0]),
        last_trigger=int(inputs.triggers[-1]),
        weights_sha256=trained.sha256 if trained else None,
        _assess=translated()(partial(assess, frame, mended.structured, fits)),
    )
