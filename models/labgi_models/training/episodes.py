"""Teaching the recurrent network. An episode is one batch of objects, followed through its rounds.

A step takes a few rounds of one episode, and several episodes take turns. So the network learns on the states
that it makes itself, late ones too, at the cost of a short backward pass.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.measurement import Shape
from labgi_models.ghost.recurrent import Recurrent, Round
from labgi_models.optics.bases import BasisPatterns
from labgi_models.training.basis_benches import basis_problem, orthonormal, some_basis
from labgi_models.training.ghost_benches import Benches, Conditions
from labgi_models.training.ghost_objects import Maker
from labgi_models.training.recipe import Job, Lesson

ROUNDS, EPISODES = 3, 7  # of a step; that take turns
BATCH_PIXELS = 4 * 64**2
BASES = 0.5  # the share of episodes
RESTARTS = 0.06  # the share of steps that begin again from the last image alone
FINEST_ERROR = 1.5e-5  # squared, of the peak; there is little to gain under it
DENSE = Conditions(
    ((48, 300, 900), (64, 36, 400), (48, 300, 900), (48, 100, 600), (32, 160, 1400), (64, 100, 800)),
    speckled=0.45,
    noiseless=0.4,
    snr_db=(-3.0, 45.0),
    has_any_grid=True,
)


@dataclass(slots=True)
class _Episode:
    objects: Tensor  # in the data's units
    state: Round
    steps_left: int


def _loss(state: Round, objects: Tensor) -> Tensor:
    """Log squared error, whose mean is the PSNR, and the likelihood of that error under the stated one."""
    unit = state.guide.peak / objects.amax((1, 2), keepdim=True).clamp_min(1e-20)
    squares = (state.estimate - objects / state.guide.peak).square()
    floor = FINEST_ERROR / unit.square()
    mean = (squares + floor).mean((1, 2), keepdim=True)
    # The logarithm of a small error is steep, so sharp masks would drown what photographs teach.
    weight = (mean.detach().sqrt() / (0.3 * state.guide.contrast)).clamp(0.25, 1)
    error = (weight * mean.log()).mean()
    known = squares.detach() + 0.02 * squares.detach().mean((1, 2), keepdim=True) + 0.01 * floor
    return error + 0.05 * (known * (-2 * state.log_std).exp() + 2 * state.log_std).clamp_max(50).mean()


class _Episodes:
    def __init__(self, job: Job, maker: Maker) -> None:
        self._job, self._maker, self._benches = job, maker, Benches(job, DENSE, None)
        self._open: dict[int, _Episode] = {}

    def begin(self, step: int) -> _Episode:
        generator = self._job.generator(2, step)
        kind, length = torch.rand(2, generator=generator).tolist()
        fixed = self._job.patterns
        if isinstance(fixed, BasisPatterns) or (kind < BASES and fixed is None and self._job.speckle is None):
            basis = orthonormal(fixed) if isinstance(fixed, BasisPatterns) else some_basis(64, generator)
            objects = self._objects(basis.image_shape, generator)
            return _episode(*basis_problem(basis, objects, generator), 1 + int(1.8 * length))
        bench = self._benches.at(step // 4)
        objects = self._objects(bench.prior.shape, generator)
        buckets = self._benches.buckets(bench, objects, generator)
        sizes = buckets.std(1, keepdim=True).clamp_min(1e-9)
        problem = bench.problem((buckets - buckets.mean(1, keepdim=True)) / sizes)
        return _episode(problem, objects / sizes[..., None], 2 + int(4 * length**2))

    def _objects(self, shape: Shape, generator: torch.Generator) -> Tensor:
        squares = self._maker(max(1, BATCH_PIXELS // (shape[0] * shape[1])), max(shape), generator)
        top, left = ((max(shape) - side) // 2 for side in shape)
        return squares[:, top : top + shape[0], left : left + shape[1]].to(self._job.device)

    def loss(self, network: nn.Module, step: int) -> Tensor:
        episode = self._open.pop(step % EPISODES, None) or self.begin(step)
        states = network(episode.state, ROUNDS)
        episode.state, episode.steps_left = states[-1].detached(), episode.steps_left - 1
        if torch.rand((), generator=self._job.generator(3, step)) < RESTARTS:
            episode.state = Round.at(episode.state.guide, states[-1].estimate.detach(), age=1)
            episode.steps_left = max(1, episode.steps_left)
        if episode.steps_left:
            self._open[step % EPISODES] = episode
        return _loss(states[-1], episode.objects) + 0.15 * sum(_loss(s, episode.objects) for s in states[:-1])

    def validate(self, network: nn.Module) -> dict[str, float]:
        errors = []
        for step in range(-10, 0):  # training never has these steps' seeds
            episode = self.begin(step)
            images, objects = network(episode.state, ROUNDS * episode.steps_left)[-1].images, episode.objects
            errors.append(((images - objects) / objects.amax((1, 2), keepdim=True)).square().mean((1, 2)))
        return {"PSNR": -10 * float((torch.cat(errors) + FINEST_ERROR).log10().mean())}


def _episode(problem: Problem, objects: Tensor, steps: int) -> _Episode:
    return _Episode(objects, Round.first(problem), steps)


def lesson(job: Job, settings: dict[str, Any], training: Maker, validation: Maker) -> Lesson:
    """The lesson of a `Recurrent` network with these settings, on the objects of these makers."""
    return Lesson(Recurrent(**settings), _Episodes(job, training).loss, _Episodes(job, validation).validate)
