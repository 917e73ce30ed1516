"""What the user asks of a reconstruction, checked once."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from labgi.data.errors import LabgiError, translated
from labgi.ghost.methods import METHODS, PRIORS, MethodFunction, find_method
from labgi_models.bench_model.flaws import Flaws
from labgi_models.motion.kinds import PATH_MODELS, Motion, Rotation, Trajectory, Translation

MOTIONS = ("auto", "none", "rotation", "translation", *PATH_MODELS)
_SWITCHES: dict[object, bool | None] = {"auto": None, "on": True, "off": False}
ESTIMATORS = ("likelihood", "frames", "images")


@dataclass(frozen=True, slots=True)
class Options:
    """The arguments of `labgi.reconstruct`, apart from the data."""

    method: str | MethodFunction = "auto"
    prior: str | Path = "general"
    motion: str | Motion = "auto"  # also takes an array of poses
    lag: int | str = "auto"
    centre: tuple[float, float] | None = None  # of a rotation, where it is known
    base_shot: float = 0  # a moving object is drawn where it was this many shots after the first
    estimator: str = "likelihood"
    device: str = "auto"
    flaws: Flaws = field(default_factory=Flaws)  # also takes a dictionary of its fields, or False
    tv_weight: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "flaws", _flaws(self.flaws))
        if not isinstance(self.tv_weight, Real) or not 0 < self.tv_weight < math.inf:
            raise LabgiError(f"The weight of tv must be a number above 0, not {self.tv_weight!r}.")
        chosen = find_method(self.method)
        _choose("estimator", self.estimator, ESTIMATORS)
        if self.prior not in PRIORS and not Path(str(self.prior)).is_file():
            raise LabgiError(
                f"There is no prior {str(self.prior)!r}. Choose {', '.join(PRIORS)} or a weights file."
            )
        if self.prior != "general" and not chosen.takes_prior:
            takers = ", ".join(name for name, method in METHODS.items() if method.takes_prior)
            raise LabgiError(
                f"The method {chosen.name} takes no prior. Leave it out, or choose one of {takers}."
            )
        if self.lag != "auto" and not isinstance(self.lag, Integral):
            raise LabgiError(f"The lag must be 'auto' or a whole number of shots, not {self.lag!r}.")
        _finite("The centre", (0, 0) if self.centre is None else self.centre)
        object.__setattr__(self, "motion", _motion(self.motion, self.centre))
        if not isinstance(self.base_shot, Real) or not math.isfinite(self.base_shot):
            raise LabgiError(f"The base shot must be a number, not {self.base_shot!r}.")
        if self.estimator != "likelihood" and self.motion == "auto":
            object.__setattr__(self, "motion", "rotation")
        if self.estimator != "likelihood" and self.motion in ("translation", *PATH_MODELS):
            raise LabgiError(f"The estimator {self.estimator!r} finds only rotations. Use 'likelihood'.")


@translated()
def _motion(given: Any, centre: tuple[float, float] | None) -> str | Motion:
    """A known turn that has no centre of its own takes the one that was given beside it."""
    if isinstance(given, str) or not (isinstance(given, Motion) or hasattr(given, "__len__")):
        _choose("motion", given, MOTIONS)
        return str(given)
    if isinstance(given, Translation):
        _finite("The translation's velocity", given.pixels_per_shot)
        return given
    motion = given if isinstance(given, Rotation | Trajectory) else Trajectory.of(given)
    _finite("The rotation's centre", (0, 0) if motion.centre is None else motion.centre)
    if centre is not None and motion.centre is not None and tuple(centre) != tuple(motion.centre):
        raise LabgiError(f"The motion's centre is {motion.centre}, but centre is {centre}. Give only one.")
    centre = motion.centre or centre
    if isinstance(motion, Rotation):
        _finite("The rotation's speed", (motion.degrees_per_shot, motion.degrees_per_shot_squared))
        return replace(motion, centre=centre)
    if motion.model in ("layers", "bending"):
        raise LabgiError(
            f"The poses of {motion.model} are only part of its motion. Use motion={motion.model!r}."
        )
    if centre == motion.centre:
        return motion
    return Trajectory(motion.degrees, motion.shifts, motion.scales, motion.shears, centre)


@translated()
def _flaws(given: object) -> Flaws:
    if isinstance(given, Flaws):
        return given
    if isinstance(given, bool):
        return Flaws() if given else Flaws.none()
    if not isinstance(given, Mapping):
        raise LabgiError(f"The flaws must be a Flaws, a dictionary of its fields, or False, not {given!r}.")
    for name in given:
        _choose("flaw", name, [each.name for each in fields(Flaws)])
    return Flaws(**{name: _SWITCHES.get(value, value) for name, value in given.items()})


def _choose(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LabgiError(f"There is no {what} {value!r}. Choose one of {', '.join(choices)}.")


def _finite(what: str, pair: object) -> None:
    if not (
        isinstance(pair, tuple | list)
        and len(pair) == 2
        and all(isinstance(v, Real) and math.isfinite(v) for v in pair)
    ):
        raise LabgiError(f"{what} needs a pair of finite numbers, not {pair!r}.")
