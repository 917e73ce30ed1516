"""What the user asks of a reconstruction, checked once."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path

from labgi.data.errors import LabgiError, translated
from labgi.ghost.methods import METHODS, PRIORS, MethodFunction, find_method
from labgi_models.bench_model.flaws import Flaws
from labgi_models.motion.kinds import Motion, Rotation, Translation

MOTIONS = ("none", "rotation", "translation")
_SWITCHES: dict[object, bool | None] = {"auto": None, "on": True, "off": False}
ESTIMATORS = ("likelihood", "frames", "images")


@dataclass(frozen=True, slots=True)
class Options:
    """The arguments of `labgi.reconstruct`, apart from the data."""

    method: str | MethodFunction = "auto"
    prior: str | Path = "general"
    motion: str | Motion = "none"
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
        if isinstance(self.motion, Rotation):
            _finite(
                "The rotation's speed", (self.motion.degrees_per_shot, self.motion.degrees_per_shot_squared)
            )
            _finite("The rotation's centre", (0, 0) if self.motion.centre is None else self.motion.centre)
        elif isinstance(self.motion, Translation):
            _finite("The translation's velocity", self.motion.pixels_per_shot)
        else:
            _choose("motion", self.motion, MOTIONS)
        _finite("The centre", (0, 0) if self.centre is None else self.centre)
        if not isinstance(self.base_shot, Real) or not math.isfinite(self.base_shot):
            raise LabgiError(f"The base shot must be a number, not {self.base_shot!r}.")
        if self.motion == "translation" and self.estimator != "likelihood":
            raise LabgiError(f"The estimator {self.estimator!r} finds only rotations. Use 'likelihood'.")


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
