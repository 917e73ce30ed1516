"""The table of ghost imaging methods: labgi's own, and those of other installed packages.

It fills the window's menu and `--method`. This module loads no torch, so `--help` stays quick.
"""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from labgi.data.errors import LabgiError

ENTRY_POINT = "labgi.methods"
PRIORS = ("general", "digits", "fashion")

MethodFunction = Callable[[Any, Any], Any]  # patterns (N, H, W) and buckets (N,) to an image (H, W)


@dataclass(frozen=True, slots=True)
class Method:
    """One way from shots to an image."""

    name: str
    description: str
    kind: Literal["auto", "correlation", "solver", "network", "external"]
    takes_prior: bool = False
    pattern_power: int = -1  # the power of the patterns' unit in the image's unit
    load: Callable[[], MethodFunction] | None = None  # of an external method


METHODS = {
    method.name: method
    for method in (
        Method("auto", "The best method for the data", "auto", takes_prior=True),
        Method("gi", "Plain correlation", "correlation", pattern_power=1),
        Method("dgi", "Differential correlation", "correlation", pattern_power=1),
        Method("ngi", "Normalised correlation", "correlation", pattern_power=0),
        Method("lsq", "Least squares", "solver"),
        Method("tv", "Non-negative total variation", "solver"),
        Method("bayes", "The posterior mean under a Gaussian prior", "solver", takes_prior=True),
        Method("unrolled", "Data steps and a small network, in turn", "network", takes_prior=True),
        Method("gfnn", "The paper's group frame neural network", "network", takes_prior=True),
        Method("unet", "The paper's U-Net baseline", "network", takes_prior=True),
        Method("dncnn", "The paper's DnCNN baseline", "network", takes_prior=True),
    )
}


def installed_methods() -> Mapping[str, Method]:
    """labgi's methods, then those that other packages list under the entry point `labgi.methods`.

    Those packages are imported only when their method runs, and cannot replace one of labgi's.
    """
    return METHODS | {
        point.name: Method(point.name, f"From {point.module}", "external", load=partial(_load, point.value))
        for point in entry_points(group=ENTRY_POINT)
        if point.name not in METHODS
    }


def find_method(method: str | MethodFunction) -> Method:
    """The method of this name, or that of a function or torch module. A name never imports a file."""
    if callable(method):
        name = getattr(method, "__name__", type(method).__name__)
        return Method(name, "Your own function", "external", load=lambda: method)
    methods = METHODS if isinstance(method, str) and method in METHODS else installed_methods()
    if not isinstance(method, str) or method not in methods:
        raise LabgiError(f"There is no method {method!r}. Choose one of {', '.join(methods)}.")
    return methods[method]


def method_from_command_line(text: str) -> str | MethodFunction:
    """A method's name; or, for `module:function`, that function. The module may lie in the current folder."""
    if ":" not in text:
        return text
    sys.path.append(str(Path.cwd()))
    return _load(text)


def _load(reference: str) -> MethodFunction:
    try:
        function: MethodFunction = pkgutil.resolve_name(reference)
    except Exception as error:  # importing runs the module, which may raise anything
        raise LabgiError(f"The method {reference} cannot be loaded: {error}.") from error
    if not callable(function):
        raise LabgiError(f"{reference} is not a function. Name one that takes patterns and buckets.")
    return function
