"""The methods that can solve a stream of dense patterns. Streams call the network only here."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from labgi.ghost.estimating import weights_for
from labgi.ghost.methods import PRIORS
from labgi.ghost.options import Options
from labgi_models.ghost.bayes import Problem, bayes
from labgi_models.ghost.networks import Trained, load_trained, run_network
from labgi_models.ghost.priors import Prior
from labgi_models.ghost.recurrent import Recurrent
from labgi_models.ghost.tv import total_variation

STREAMED = ("unrolled", "tv", "bayes")
ROUNDS = 4  # of the general network; or one, where it goes on from the last image


@dataclass(frozen=True, slots=True)
class StreamedMethod:
    name: str
    trained: Trained | None
    tv_weight: float

    @classmethod
    def of(cls, options: Options, device: torch.device) -> Self | None:
        """None where the method needs the shots themselves."""
        name, prior = options.method, options.prior
        if name == "auto":
            name = "unrolled" if prior in PRIORS else load_trained(Path(prior), device).method
        if not isinstance(name, str) or name not in STREAMED:
            return None
        return cls(name, weights_for(name, prior, device), options.tv_weight)

    @property
    def stored(self) -> Prior | None:
        """The prior that comes with the weights."""
        return self.trained.stored if self.trained else None

    def images(self, problem: Problem, start: Tensor | None = None) -> Tensor:
        """(C, h, w). `start` are the images of nearly the same shots."""
        if self.name == "bayes":
            return problem.solved_by(lambda each: bayes(each).images)
        if self.trained is None:
            return problem.solved_by(partial(total_variation, weight=self.tv_weight)).clamp_min(0)
        if not isinstance(network := self.trained.network, Recurrent):
            return problem.solved_by(partial(run_network, network=network))
        if start is None or not start.amax((1, 2)).min() > 0:
            return problem.solved_by(lambda each: network.solve(each, ROUNDS)[0])
        return network.solve(problem, 1, start)[0]
