"""Recipes for the fringe denoisers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Generator, Tensor, nn

from labgi_models.compute import mixed_precision
from labgi_models.fringe import scenes
from labgi_models.fringe.fpd_cnn import PAPER_SLOPES, FpdCnn
from labgi_models.fringe.levels import levelled, levelled_frames, lit_level
from labgi_models.fringe.noise_models import (
    Example,
    Source,
    bench_fringes,
    examples,
    gaussian_fringes,
    lens_frames,
    lens_fringes,
    paper_fringes,
)
from labgi_models.fringe.unet import FringeUNet
from labgi_models.optics.interferograms import UNKNOWN_VARIANCE, uniform
from labgi_models.scoring import mean_score, score
from labgi_models.training.recipe import Job, Lesson, Recipe

VALIDATION_SEED = 1

# (side, images, how many of them are two raw frames) of successive batches. Sides that halve unevenly, and
# sides wider than the receptive field, teach the network the borders and the interiors of any image.
_UNET_BATCHES = (
    (256, 6, 1), (180, 12, 2), (256, 6, 1), (124, 16, 2), (256, 6, 1), (128, 16, 2), (256, 6, 1), (332, 4, 1),
)  # fmt: skip
_UNET = {"widths": [32, 80, 96, 96]}
# How often each source comes, among the single pictures, and of the pairs of frames.
_PICTURES: dict[Source, float] = {
    scenes.subtraction_fringes: 0.45,
    bench_fringes: 0.33,
    scenes.plain_fringes: 0.07,
    scenes.no_fringes: 0.15,
    paper_fringes: 0.08,
    lens_fringes: 0.015,
    scenes.time_averaged_fringes: 0.03,
    scenes.wrapped_map: 0.015,
}
_FRAMES: dict[Source, float] = {scenes.raw_frames: 0.6, lens_frames: 0.4}
_REUSES = 3  # making an image takes a fifth as long as learning from it, so it comes again, turned
_FLAW_WEIGHT = 10.0  # flaws are small and rare, and they are what an inspector looks for


def _levelled(example: Example) -> tuple[Tensor, Tensor]:
    """FPD-CNN's input and target, each (1, H, W)."""
    noisy = example.noisy[None]
    return noisy / lit_level(noisy).clamp(min=1e-30), example.clean[None]


def _unet_input(example: Example) -> Tensor:
    if example.reference is not None:
        return levelled_frames(example.noisy, example.reference)
    is_constant = example.noisy.min() == example.noisy.max()
    return (torch.zeros_like(example.noisy) if is_constant else levelled(example.noisy))[None]


def _batch(patches: Sequence[tuple[Tensor, Tensor]], device: torch.device) -> list[Tensor]:
    return [torch.stack(images).to(device) for images in zip(*patches, strict=True)]


def _validation(
    job: Job, sources: dict[str, Source], count: int, prepare: Callable[[Example], Tensor]
) -> Callable[[nn.Module], dict[str, float]]:
    sets = {name: examples(source, count, VALIDATION_SEED) for name, source in sources.items()}

    def validate(network: nn.Module) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, cases in sets.items():
            with mixed_precision(job.device):
                results = [network(prepare(case)[None].to(job.device)) for case in cases]
            mean = mean_score(
                score(result[0, 0].clamp(0, 1).cpu(), case.clean)
                for result, case in zip(results, cases, strict=True)
            )
            scores |= {f"{name} {measure}": value for measure, value in mean._asdict().items()}
        return scores

    return validate


def _rms(errors: Tensor) -> Tensor:
    return (errors.square().mean((-2, -1)) + 1e-6).sqrt()


def _drawn(shares: dict[Source, float], count: int, generator: Generator) -> list[Source]:
    """Sources in proportion to their shares, spread evenly so that no batch is all of one kind."""
    ends = torch.tensor(list(shares.values())).cumsum(0)
    places = (torch.arange(count) + uniform(generator)) / count * ends[-1]
    return [list(shares)[index] for index in torch.searchsorted(ends[:-1], places)]


def _unet_lesson(settings: dict[str, Any], job: Job) -> Lesson:
    @lru_cache(maxsize=len(_UNET_BATCHES))
    def batch(cycle: int, place: int) -> Tensor:
        """(N, 5, H, W): two planes of input, the target, and where it is blank and flawed."""
        generator = job.generator(cycle, place)
        side, count, paired = _UNET_BATCHES[place]
        planes = torch.zeros(count, 5, side, side)
        sources = _drawn(_FRAMES, paired, generator) + _drawn(_PICTURES, count - paired, generator)
        for index, source in enumerate(sources):
            example = source((side, side), generator)
            images = _unet_input(example)
            if source.__module__ == scenes.__name__ and uniform(generator) < 0.25:
                images *= 2 ** uniform(generator, -1, 0.7)  # a dim or a bright part of a larger image
            planes[index, : len(images)] = images
            for plane, values in enumerate((example.clean, example.blank, example.flaws), 2):
                if values is not None:
                    planes[index, plane] = values
        return planes.to(job.device)

    def loss(network: nn.Module, step: int) -> Tensor:
        cycle, place = divmod(step, len(_UNET_BATCHES))
        planes = batch(cycle // _REUSES, place)
        planes = planes.rot90(cycle % _REUSES, (-2, -1)).contiguous()
        clean, blank, flaws = planes[:, 2:].unbind(1)
        with mixed_precision(job.device):
            fringes, log_variance = network(planes[:, :2], _UNET_BATCHES[place][2]).unbind(1)
        errors = fringes - clean
        # The slopes' error keeps the output smooth across the 4×4 blocks that it is made in.
        slopes = sum(errors.diff(dim=axis).square().mean((-2, -1)) for axis in (-2, -1))
        each = (errors.square() * (1 + _FLAW_WEIGHT * flaws)).mean((-2, -1)) + 2 * slopes
        # Where there are no fringes, grey is right, but it says nothing of the phase.
        squared = errors.detach().square() + blank * UNKNOWN_VARIANCE + 1e-4
        # The Gaussian likelihood of the errors, with a bounded pull from the rare large ones.
        ratio = squared * torch.exp(-log_variance.clamp(-10, 1))
        surprise: Tensor = log_variance + torch.where(
            ratio < 20, ratio, 20 + 20 * (ratio.clamp(min=20) / 20).log()
        )
        # A logarithm, like PSNR, so that hopeless images do not drown the others. Its floor stops the solved
        # ones from doing so: without it, the reward for plain speckle's even grey erases faint fringes.
        return torch.log(each + 0.006).mean() / 2 + 0.02 * surprise.mean()

    named: dict[str, Source] = {
        "paper": paper_fringes,
        "bench": bench_fringes,
        "lens": lens_fringes,
        "frames": lens_frames,
    }
    return Lesson(FringeUNet(**settings), loss, _validation(job, named, 32, _unet_input))


def _patch(pair: tuple[Tensor, Tensor], side: int, generator: Generator) -> tuple[Tensor, Tensor]:
    """A random crop, turned and mirrored at random."""
    row, column = (int(uniform(generator, 0, length - side + 1)) for length in pair[0].shape[-2:])
    both = torch.stack([image[:, row : row + side, column : column + side] for image in pair]).float()
    both = both.rot90(int(uniform(generator, 0, 4)), (-2, -1))
    noisy, clean = both.flip(-1) if uniform(generator) < 0.5 else both
    return noisy, clean


def _short_fpd_lesson(settings: dict[str, Any], job: Job) -> Lesson:
    """Small patches, and a loss after every stage, since the stages meet in a single channel."""
    model = FpdCnn(**settings)
    for stage in model.stages:
        nn.init.normal_(list(stage.parameters())[-2], std=0.005)
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]

    def loss(network: nn.Module, step: int) -> Tensor:
        generator = job.generator(step)
        side, count = (40, 6) if step < 1500 else (56, 4)
        sources = [gaussian_fringes if uniform(generator) < 0.06 else paper_fringes for _ in range(count)]
        patches = [_patch(_levelled(source((256, 256), generator)), side, generator) for source in sources]
        noisy, clean = _batch(patches, job.device)
        for norm in norms:  # the statistics of a few patches are noisy, so they are frozen once settled
            norm.train(step < 400)
        with mixed_precision(job.device):
            errors = network(noisy, every_stage=True) - clean
        each = (_rms(errors) + _rms(errors.diff(dim=-1)) + _rms(errors.diff(dim=-2))).mean(0)
        return each[-1] + each[:-1].sum() * max(0.02, 1 - step / 1500)

    return Lesson(model, loss, _validation(job, {"paper": paper_fringes}, 3, lambda case: _levelled(case)[0]))


def _paper_fpd_lesson(job: Job) -> Lesson:
    """Section 4.1: 1,600 images, 144 patches of 80×80 from each, batches of 64, and the loss of Eq. 16."""

    @cache
    def image(number: int) -> tuple[Tensor, Tensor]:
        source = gaussian_fringes if number % 17 < 5 else paper_fringes
        noisy, clean = _levelled(source((256, 256), replace(job, rank=0).generator(-1, number)))
        return noisy.half(), clean.half()

    def loss(network: nn.Module, step: int) -> Tensor:
        numbers = torch.randint(230_400, (64,), generator=job.generator(step)).tolist()
        patches = [_patch(image(n // 144), 80, Generator().manual_seed(n)) for n in numbers]
        noisy, clean = _batch(patches, job.device)
        with mixed_precision(job.device):
            errors: Tensor = network(noisy) - clean
        return errors.square().mean() / 2

    return Lesson(
        FpdCnn(), loss, _validation(job, {"paper": paper_fringes}, 100, lambda case: _levelled(case)[0])
    )


_PAPER_DATA = "Generated by Eq. 7 and 18 of the fringe paper: noise drawn for each pixel, 8 bit."
_PAPER_LIMITS = "Knows only the paper's noise model, and washes out real speckle. Use unet on a bench."


def _short_fpd(name: str, steps: int, **settings: Any) -> Recipe:
    settings["brightness"] = 0.005
    lesson = partial(_short_fpd_lesson, settings)
    return Recipe(name, "fpd-cnn", settings, lesson, steps, _PAPER_DATA, _PAPER_LIMITS, 3e-3, decay=0.7)


RECIPES = (
    Recipe(
        "fringe-unet", "fringe-unet", _UNET, partial(_unet_lesson, _UNET), 48_000,
        "Generated: ESPI with the phase before the lens, as one picture and as two frames, with grains of "
        "1 to 5 px, field correlations of 0.4 to 1, blisters, cracks and small loads; plain interferograms "
        "down to 3 px a fringe; vibration; uneven beams, margins and captions; no fringes at all; and the "
        "fringe paper's model.",
        "Needs about 4 grains to a fringe, or 3 px without speckle. Returns (1 − cos Δφ)/2, so it discards "
        "the beam and the contrast. One picture cannot tell the beam from a fringe as broad as it. Flaws "
        "under about 5 grains across are lost.",
        learning_rate=4e-4, decay=0.85, weight_decay=0.25,
    ),
    _short_fpd("fpd-cnn", 3600),
    Recipe(
        "fpd-cnn-paper", "fpd-cnn", {}, _paper_fpd_lesson, 35 * 230_400 // 64, _PAPER_DATA, _PAPER_LIMITS,
        learning_rate=1e-3, optimiser="adam", decay=0.0,
    ),
    _short_fpd("fpd-cnn-small-leaky", 1200, width=16, slopes=PAPER_SLOPES),
    _short_fpd("fpd-cnn-small-relu", 1200, width=16, slopes=(0.0, 0.0)),
)  # fmt: skip
