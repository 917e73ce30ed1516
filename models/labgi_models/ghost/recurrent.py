"""The general `unrolled`: one round, repeated, of a U-Net on cells of 2×2 pixels and a Gaussian data step.

Every round has the same weights and gives a whole image. So the rounds can stop early, go on for longer, or
begin from an earlier image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from labgi_models.compute import mixed_precision, stop_if_cancelled
from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.priors import Prior
from labgi_models.ghost.systems import Step
from labgi_models.ghost.unet import Levels, padded, root_mean_square
from labgi_models.ghost.unrolled import shifted_to_nonnegative

CELL = 2
MOMENTUM = 0.8  # the share of the data's pull that is carried into the next round, as in ADMM
CALMER = 0.6  # in its place for dense patterns, whose many rounds then settle on a better image
MEMORY = 0.6  # the share of the cells that is carried over
OCTAVES = (0.2, 0.4, 0.8, 1.6, 3.2)  # in radians a pixel: the bands whose strength the network is told
DETAILED_SAMPLING = 0.2  # shots a pixel, from which mirrored views of dense patterns repay their time
SMALL_PIXELS = 64**2  # up to which they do so for a basis
TRUSTED_PULL = 0.12  # of the image's usual error; a correction that is larger is mostly noise
SURE = 0.6  # of that error, under which a pixel takes less of a correction
NEARLY, SWINGING = 1.2, 2.0  # times the least change so far: a round that counts as good, and one as lost
SMALLEST = 3e-4  # of the image's peak: a correction below this is not magnified further


class Effort(NamedTuple):
    """How long the rounds go on."""

    most_rounds: int
    settled: float = 0.0  # they end once one changes the image by less than this share of its error
    views: int = 1  # up to 4 mirror images, which each round averages
    momentum: float = MOMENTUM

    @classmethod
    def of(cls, problem: Problem) -> "Effort":
        """Beyond it, photographs and masks gain little for their time."""
        pixels = len(problem.prior.variances)
        sampling = problem.system.count / pixels
        if problem.known_noise is None:
            return cls(16, 0.04, 4, CALMER) if sampling >= DETAILED_SAMPLING else cls(16, 0.07, 1, CALMER)
        return cls(2) if sampling == 1 else cls(8, 0.12, 4 if pixels <= SMALL_PIXELS else 1)


@dataclass(frozen=True, slots=True)
class Guide:
    """What the rounds know of a measurement. Their images are in units of `peak`."""

    prior: Prior
    step: Step
    peak: Tensor  # (B, 1, 1)
    contrast: Tensor  # (B, 1, 1): the usual size of a detail
    facts: Tensor  # (B, 9): the noise, the sampling, and which bands the patterns see

    @classmethod
    def of(cls, problem: Problem, first: Tensor) -> Self:
        """For rounds that begin at the images `first` (B, H, W)."""
        prior, system = problem.prior, problem.system
        variances, modes = prior.variances, len(prior.variances)
        peak = first.amax((1, 2), keepdim=True).clamp_min(1e-30)
        contrast = 0.1 * (1 - first.amin((1, 2), keepdim=True) / peak).clamp(0.02, 1)
        # What is still wrong is about white over the modes that the data fix, and falls beyond them.
        level = variances[min(int(problem.degrees_of_freedom.mean()), modes - 1)]
        error = level * (variances / (variances + level)) ** (2 / 3)
        error[0] += variances[0]  # the network cannot tell how bright a scene is, so only the data set that
        band = torch.bucketize(prior.frequencies.norm(dim=1), variances.new_tensor(OCTAVES))
        power = variances.new_zeros(len(OCTAVES) + 1).index_add_(0, band, system.power)
        power = power / torch.bincount(band, minlength=len(power)).clamp_min(1)
        noise = problem.noise_ratio * system.buckets.square().mean(1) / (1 + problem.noise_ratio)
        noise = (noise / (system.count * power.max())).sqrt() / (peak * contrast).flatten()
        facts = [
            (noise + 0.01).clamp_max(30).log() / 2 + 0.5,
            (problem.degrees_of_freedom / modes).clamp_min(2e-3).log() / 2 + 1,
            torch.full_like(noise, math.log(min(max(system.count / modes, 5e-3), 1)) / 2 + 1),
            contrast.flatten().log() + 2.4,
            *((power[1:] / power.max() + 1e-3).log() / 3 + 1)[:, None].expand(-1, len(noise)),
        ]
        step = system.step(error, problem.noise(variances))
        return cls(prior, step, peak, contrast, torch.stack([fact.float() for fact in facts], 1))

    def pull(self, images: Tensor) -> Tensor:
        """The correction of these images towards the buckets."""
        return self.prior.synthesise(self.step(self.prior.analyse(images * self.peak))) / self.peak


@dataclass(frozen=True, slots=True)
class Round:
    """The state after a round."""

    guide: Guide
    drawn: Tensor  # (B, H, W): what the network drew
    pull: Tensor  # the data's corrections, summed with momentum
    change: Tensor  # the newest of them
    estimate: Tensor  # `drawn`, corrected as far as the data are to be trusted
    log_std: Tensor  # of the estimate's pixels
    cells: Tensor | None = None
    age: int = 0

    @classmethod
    def first(cls, problem: Problem, start: Tensor | None = None) -> Self:
        """Before any round: the Gaussian posterior mean, or earlier images in the data's units."""
        images = shifted_to_nonnegative(problem.mean) if start is None else start
        guide = Guide.of(problem, images)
        return cls.at(guide, images / guide.peak, age=int(start is not None))

    @classmethod
    def at(cls, guide: Guide, images: Tensor, age: int) -> Self:
        """With no memory of how these images came about."""
        pull = guide.pull(images)
        return cls(guide, images, pull, pull, images, guide.contrast.log().expand_as(images), None, age)

    @property
    def images(self) -> Tensor:
        """(B, H, W), in the data's units."""
        return self.estimate * self.guide.peak

    @property
    def best_images(self) -> Tensor:
        """The same, with the data's correction only where it is not mostly noise."""
        return _corrected(self.drawn, self.estimate - self.drawn, self.log_std.exp()) * self.guide.peak

    @property
    def std(self) -> Tensor:
        """(B, H, W): the error of each pixel, in the data's units."""
        return self.log_std.exp() * self.guide.peak

    def detached(self) -> Self:
        """Cut off from the gradients of the rounds before."""
        cells = None if self.cells is None else self.cells.detach()
        drawn, pull, change = (each.detach() for each in (self.drawn, self.pull, self.change))
        return replace(self, drawn=drawn, pull=pull, change=change, cells=cells)


def _corrected(images: Tensor, correction: Tensor, std: Tensor) -> Tensor:
    """A correction is spread over the whole field, but a sure pixel, such as a dark one, needs none."""
    usual = root_mean_square(std)
    share = (TRUSTED_PULL * usual / root_mean_square(correction)).square().clamp_max(1)
    return (images + correction * share * (std / (SURE * usual)).square().clamp_max(1)).relu()


class Recurrent(nn.Module):
    """The U-Net passes its cells on as a memory."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.depth, self.width = len(widths), widths[0]
        self.stem = nn.Conv2d(6, self.width, 2 * CELL, CELL, CELL // 2, bias=False)
        self.conditions = nn.Sequential(nn.Linear(12, 64), nn.SiLU(), nn.Linear(64, 2 * self.width + 3))
        self.body = Levels(widths, 2)
        self.head = nn.Conv2d(self.width, 4 * CELL**2, 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)  # an untrained network passes its input on

    def forward(self, state: Round, rounds: int) -> list[Round]:
        """The states after each further round."""
        states = [state]
        for _ in range(rounds):
            states.append(self._round(states[-1], Effort(rounds)))
        return states[1:]

    def solve(
        self, problem: Problem, rounds: int | None = None, start: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The images (B, H, W) and their errors, after as many rounds as each needs, or up to `rounds`.

        Each image is that of the round which changed it least, since on unusual data the rounds can swing.
        """
        state, effort = Round.first(problem, start), Effort.of(problem) if rounds is None else Effort(rounds)
        state = self._round(state, effort)
        if start is not None and rounds == 1:  # the next image begins from this one, which must keep its pull
            return state.images, state.std
        images, std, least = state.best_images, state.std, torch.full_like(state.guide.peak, math.inf)
        is_open = torch.ones_like(least, dtype=torch.bool)
        for _ in range(1, effort.most_rounds):
            before, state = state.images, self._round(state, effort)
            change = root_mean_square(state.images - before) / root_mean_square(state.std)
            is_best, least = is_open & (change < NEARLY * least), least.minimum(change)
            images, std = state.best_images.where(is_best, images), state.std.where(is_best, std)
            is_open &= (change > effort.settled) & (change < SWINGING * least)
            if not is_open.any():
                break
        if rounds is None:
            images = _corrected(images, state.guide.pull(images / state.guide.peak) * state.guide.peak, std)
        return images, std

    def _round(self, state: Round, effort: Effort) -> Round:
        stop_if_cancelled()
        mirrors = [(), (-2, -1), (-1,), (-2,)][: effort.views]
        guide, contrast, (height, width) = state.guide, state.guide.contrast, state.drawn.shape[1:]
        size, step = (root_mean_square(each.detach()) + SMALLEST for each in (state.pull, state.change))
        progress = [(each / contrast).log() / 2 + 1 for each in (size, step)]
        progress.append(torch.full_like(size, 2 / (1 + state.age) - 0.5))
        conditions = self.conditions(torch.cat([guide.facts, torch.cat(progress, 1)[..., 0]], 1))
        gain, bias, levels = conditions[..., None, None].split([self.width, self.width, 3], 1)
        image = state.drawn + state.change
        detail = image - functional.avg_pool2d(image[:, None], 3, 1, 1, count_include_pad=False)[:, 0]
        # In units of the pull's size, small errors are as visible as large ones.
        planes = [2 * image - 1, 2 * detail / contrast, state.pull / contrast, state.pull / size]
        planes += [state.change / step, torch.tanh(image / (4 * size))]
        inputs = padded(torch.stack(planes, -1).permute(0, 3, 1, 2), self.depth, CELL)
        if mirrors[1:]:
            inputs = torch.cat([inputs.flip(axes) for axes in mirrors])
            gain, bias = (each.repeat(len(mirrors), 1, 1, 1) for each in (gain, bias))
        with mixed_precision(image.device):
            news = self.stem(inputs)
            news = torch.addcmul(bias.to(news.dtype), news, (1 + gain).to(news.dtype))
            cells = self.body(news if state.cells is None else news.add_(state.cells, alpha=MEMORY))
            seen = functional.pixel_shuffle(self.head(cells), CELL).float().contiguous()
        if mirrors[1:]:
            parts = zip(seen.chunk(len(mirrors)), mirrors, strict=True)
            seen = torch.stack([part.flip(axes) for part, axes in parts]).mean(0)
        trust, small, large, doubt = seen[..., :height, :width].unbind(1)
        reach, faith, usual_doubt = levels.unbind(1)
        drawn = (image + trust * state.change + small * size + large * (0.2 * contrast * reach.exp())).relu()
        carried = effort.momentum * state.pull
        pull = guide.pull(drawn - carried)
        change = pull - carried
        estimate = (drawn + torch.sigmoid(2 * faith + 1) * change).relu()
        log_std = (doubt + 2 * usual_doubt).clamp(-7, 3) + (0.4 * contrast).log()
        return Round(guide, drawn, pull, change, estimate, log_std, cells, state.age + 1)
