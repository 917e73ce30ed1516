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
FIRST_ROUNDS = 6  # of the network, where it has no image to begin from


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

    def images(self, problem: Problem, start: Tensor | None, rounds: int) -> Tensor:
        """(C, h, w). The general network takes this many rounds from `start`, the last images."""
        if self.name == "bayes":
            return problem.solved_by(lambda each: bayes(each).images)
        if self.trained is None:
            return problem.solved_by(partial(total_variation, weight=self.tv_weight)).clamp_min(0)
        if not isinstance(network := self.trained.network, Recurrent):
            return problem.solved_by(partial(run_network, network=network))
        if start is None or not start.amax((1, 2)).min() > 0:
            return problem.solved_by(lambda each: network.solve(each, FIRST_ROUNDS)[0])
        return network.solve(problem, rounds, start)[0]
