"""Recipes for the fringe denoisers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Generator, Tensor, nn

from labgi_models.compute import mixed_precision
from labgi_models.fringe.fpd_cnn import PAPER_SLOPES, FpdCnn
from labgi_models.fringe.levels import lit_level
from labgi_models.fringe.protocols import Pair, Source, bench_fringes, gaussian_fringes, pairs, paper_fringes
from labgi_models.fringe.scenes import real_fringes, time_averaged_fringes
from labgi_models.fringe.unet import FringeUNet
from labgi_models.optics.interferograms import uniform
from labgi_models.scoring import mean_score, score
from labgi_models.training.recipe import Job, Lesson, Recipe

VALIDATION_SEED = 1

# (side, images) of successive batches. Sides that halve unevenly and sides wider than the receptive field
# teach the network the borders and the interiors of images of any size.
_UNET_BATCHES = ((256, 6), (180, 10), (256, 6), (236, 7), (256, 6), (124, 14), (256, 6), (404, 3))
_UNET = {"widths": [32, 80, 96, 96], "roughness": True, "context": True}
# Each source's share of the images: at first, and from the step _UNET_LATER on.
_UNET_SOURCES: dict[Source, tuple[float, float]] = {
    bench_fringes: (0.48, 0.48),
    real_fringes: (0.37, 0.31),
    paper_fringes: (0.14, 0.12),
    gaussian_fringes: (0.01, 0.01),
    time_averaged_fringes: (0.0, 0.08),
}
_UNET_LATER = 16_800


def _levelled(pair: Pair) -> Pair:
    noisy = pair.noisy[None]
    return Pair(noisy / lit_level(noisy).nan_to_num(1.0), pair.clean[None])


def _batch(examples: Sequence[Pair], device: torch.device) -> Pair:
    return Pair(*(torch.stack(images).to(device) for images in zip(*examples, strict=True)))


def _validation(job: Job, sources: dict[str, Source], count: int) -> Callable[[nn.Module], dict[str, float]]:
    sets = {name: pairs(source, count, VALIDATION_SEED) for name, source in sources.items()}

    def validate(network: nn.Module) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, examples in sets.items():
            with mixed_precision(job.device):
                results = [network(_levelled(pair).noisy[None].to(job.device)) for pair in examples]
            mean = mean_score(
                score(result[0, 0].clamp(0, 1).cpu(), pair.clean)
                for result, pair in zip(results, examples, strict=True)
            )
            scores |= {f"{name} {measure}": value for measure, value in mean._asdict().items()}
        return scores

    return validate


def _rms(errors: Tensor) -> Tensor:
    return (errors.square().mean((-2, -1)) + 1e-6).sqrt()


def _unet_lesson(settings: dict[str, Any], job: Job) -> Lesson:
    sources, shares = list(_UNET_SOURCES), torch.tensor(list(_UNET_SOURCES.values()))

    @lru_cache(maxsize=len(_UNET_BATCHES))
    def batch(cycle: int, place: int) -> Pair:
        generator = job.generator(cycle, place)
        side, count = _UNET_BATCHES[place]
        examples = []
        is_later = 2 * cycle * len(_UNET_BATCHES) >= _UNET_LATER
        for choice in torch.multinomial(shares[:, int(is_later)], count, True, generator=generator):
            noisy, clean = _levelled(sources[choice]((side, side), generator))
            if sources[choice] in (real_fringes, time_averaged_fringes) and uniform(generator) < 0.5:
                noisy *= 2 ** uniform(generator, -1, 0.7)  # a dim or a bright part of a larger image
            examples.append(Pair(noisy, clean))
        return _batch(examples, job.device)

    def loss(network: nn.Module, step: int) -> Tensor:
        # Making images takes a third as long as learning from them, so each comes again, turned.
        cycle, place = divmod(step, len(_UNET_BATCHES))
        noisy, clean = (images.rot90(cycle % 2, (-2, -1)).contiguous() for images in batch(cycle // 2, place))
        with mixed_precision(job.device):
            errors = network(noisy) - clean
        # The slopes' error keeps the output smooth across the 4×4 blocks that it is made in.
        each = _rms(errors) + _rms(errors.diff(dim=-1)) + _rms(errors.diff(dim=-2))
        # Near a logarithm, like PSNR, so that hopeless images do not drown the others.
        return torch.log(each + 0.05).mean()

    named: dict[str, Source] = {"paper": paper_fringes, "bench": bench_fringes, "real": real_fringes}
    return Lesson(FringeUNet(**settings), loss, _validation(job, named, 32))


def _patch(pair: Pair, side: int, generator: Generator) -> Pair:
    """A random crop, turned and mirrored at random."""
    row, column = (int(uniform(generator, 0, length - side + 1)) for length in pair.noisy.shape[-2:])
    both = torch.stack([image[:, row : row + side, column : column + side] for image in pair]).float()
    both = both.rot90(int(uniform(generator, 0, 4)), (-2, -1))
    return Pair(*(both.flip(-1) if uniform(generator) < 0.5 else both))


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

    return Lesson(model, loss, _validation(job, {"paper": paper_fringes}, 3))


def _paper_fpd_lesson(job: Job) -> Lesson:
    """Section 4.1: 1,600 images, 144 patches of 80×80 from each, batches of 64, and the loss of Eq. 16."""

    @cache
    def image(number: int) -> Pair:
        source = gaussian_fringes if number % 17 < 5 else paper_fringes
        pair = _levelled(source((256, 256), replace(job, rank=0).generator(-1, number)))
        return Pair(pair.noisy.half(), pair.clean.half())

    def loss(network: nn.Module, step: int) -> Tensor:
        numbers = torch.randint(230_400, (64,), generator=job.generator(step)).tolist()
        patches = [_patch(image(n // 144), 80, Generator().manual_seed(n)) for n in numbers]
        noisy, clean = _batch(patches, job.device)
        with mixed_precision(job.device):
            errors: Tensor = network(noisy) - clean
        return errors.square().mean() / 2

    return Lesson(FpdCnn(), loss, _validation(job, {"paper": paper_fringes}, 100))


_PAPER_DATA = "Generated by Eq. 7 and 18 of the fringe paper: noise drawn for each pixel, 8 bit."
_PAPER_LIMITS = "Knows only the paper's noise model, and washes out real speckle. Use unet on a bench."


def _short_fpd(name: str, steps: int, **settings: Any) -> Recipe:
    settings["brightness"] = 0.005
    lesson = partial(_short_fpd_lesson, settings)
    return Recipe(name, "fpd-cnn", settings, lesson, steps, _PAPER_DATA, _PAPER_LIMITS, 3e-3, decay=0.7)


RECIPES = (
    Recipe(
        "fringe-unet", "fringe-unet", _UNET, partial(_unet_lesson, _UNET), 48_000,
        "Generated: the fringe paper's model, and simulated ESPI and plain interferograms with grains of "
        "1 to 5 px, decorrelation, uneven beams, camera noise, apertures, cracks, markings, "
        "vibration, and no fringes at all.",
        "Needs about 3 grains and 4.5 px to a fringe. Returns (1 − cos Δφ)/2, so it discards the beam and "
        "the contrast. Fringes as broad as the beam cannot be told from it. Not for wrapped phase maps.",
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
