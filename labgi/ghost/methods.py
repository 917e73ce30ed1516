"""The table of ghost imaging methods. It fills the window's menu, `--method` and the tests."""

from dataclasses import dataclass
from typing import Literal

PRIORS = ("general", "digits", "fashion")


@dataclass(frozen=True, slots=True)
class Method:
    """One way from shots to an image. This module loads no torch, so `--help` can list it."""

    description: str
    kind: Literal["auto", "correlation", "solver", "network"]
    takes_prior: bool = False
    solver: str = ""  # "module:function" in labgi_models.ghost, from a frame (and a prior) to images
    pattern_power: int = -1  # the power of the patterns' unit in the image's unit

    @property
    def is_network(self) -> bool:
        """Whether it can draw a plausible picture from nothing."""
        return self.kind == "network"


METHODS = {
    "auto": Method("The best method for the data", "auto", takes_prior=True),
    "gi": Method("Plain correlation", "correlation", pattern_power=1),
    "dgi": Method("Differential correlation", "correlation", pattern_power=1),
    "ngi": Method("Normalised correlation", "correlation", pattern_power=0),
    "lsq": Method("Least squares", "solver", solver="bayes:least_squares"),
    "tv": Method("Non-negative total variation", "solver", solver="tv:total_variation"),
    "bayes": Method("The posterior mean under a Gaussian prior", "solver", True, "bayes:bayes"),
    "unrolled": Method("Data steps and a small network, in turn", "network", takes_prior=True),
    "gfnn": Method("The paper's group frame neural network", "network", takes_prior=True),
    "unet": Method("The paper's U-Net baseline", "network", takes_prior=True),
    "dncnn": Method("The paper's DnCNN baseline", "network", takes_prior=True),
}
