"""The phase steps of a cycle of frames: given or measured, and checked against each other."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi_models.errors import ModelError
from labgi_models.fringe.steps import Radians, measured_steps, oriented, step_errors

Steps = Literal["unknown", "equal"] | float | Sequence[float] | NDArray[Any]
TOLERANCE_RAD = 0.35  # 20°, beyond the uncertainty of the measured steps: a smaller error does little harm


class FoundSteps(NamedTuple):
    radians: Radians
    std_rad: tuple[float, ...] = ()  # none if they were given
    notices: tuple[Notice, ...] = ()


def given_steps(steps: Steps | None, count: int) -> Radians | None:
    """Each frame's step as the user gave it, or None if they are unknown."""
    if steps is None or isinstance(steps, str):
        if steps in (None, "unknown"):
            return None
        if steps != "equal":
            raise LabgiError(f"The steps cannot be {steps!r}. Give 'unknown', 'equal' or a list of radians.")
        steps = 2 * np.pi / count
    given = np.asarray(steps, np.float64)
    if not given.ndim:
        given = given * np.arange(count)
    if given.shape != (count,) or not np.isfinite(given).all():
        raise LabgiError(f"There are {count} frames. Give as many steps, each frame's phase from 0.")
    return given


def find_steps(frames: Tensor, steps: Steps, nominal: Steps | None = None) -> FoundSteps:
    """The steps to use, with a notice if the frames contradict those given, or leave their sign in doubt."""
    if all(torch.equal(frames[0], frame) for frame in frames[1:]):
        raise LabgiError("The frames are identical, so they hold no phase. Check that the phase was stepped.")
    given, asked = given_steps(steps, len(frames)), given_steps(nominal, len(frames))
    if given is None:
        found, errors = measured_steps(frames, asked), step_errors(frames)
        text = ""
        if errors.max() > TOLERANCE_RAD / 2:
            text = f"The steps are uncertain: {_listed(found, errors)}. Give them, if you know them."
        elif asked is None and (np.diff(found) <= 0).any():
            text = (
                f"The steps do not all rise: {_listed(found, errors)}. The sign of the result follows most "
                "of them. Give the nominal steps to settle it."
            )
        return FoundSteps(found, tuple(errors.tolist()), (Notice("steps", text),) if text else ())
    try:
        found = oriented(measured_steps(frames), given)
    except ModelError:  # too few fringes to check the steps, which is what giving them is for
        return FoundSteps(given)
    misfit = np.abs(np.angle(np.exp(1j * (given - given[0] - found))))
    if misfit.max() < TOLERANCE_RAD or (misfit < TOLERANCE_RAD + 2 * (errors := step_errors(frames))).all():
        return FoundSteps(given)
    text = (
        f"The frames themselves show steps of {_listed(found, errors)}. Leave the steps unknown to use those."
    )
    return FoundSteps(given, (), (Notice("steps", text),))


def describe_steps(radians: Sequence[float], std_rad: Sequence[float]) -> str:
    """In degrees, with the largest of their standard errors."""
    text = ", ".join(f"{round(step)}°" for step in np.degrees(radians))
    return f"{text} (±{np.degrees(max(std_rad)):.1f}°)" if len(std_rad) else text


def _listed(found: Radians, errors: Radians) -> str:
    return describe_steps(found.tolist(), errors.tolist())
