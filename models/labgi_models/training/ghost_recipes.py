"""Recipes for the ghost networks and the stored priors."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from labgi_models.errors import ModelError
from labgi_models.ghost.correlation import CorrelationSums
from labgi_models.ghost.networks import ARCHITECTURES, SIDE, STORED_PRIORS, stored_prior
from labgi_models.ghost.priors import StoredCovariance
from labgi_models.scoring import fitted, mean_score, score
from labgi_models.training import episodes
from labgi_models.training.ghost_benches import Benches, Conditions
from labgi_models.training.ghost_objects import Maker, general_objects, glyphs, with_scenes
from labgi_models.training.images import data_set, read_images, resized
from labgi_models.training.photographs import photographs
from labgi_models.training.recipe import Job, Lesson, Recipe

_MNIST = "MNIST's training set (Y. LeCun and C. Cortes, CC BY-SA 3.0)"
_FASHION = "Fashion-MNIST's training set (Zalando Research, MIT)"
_PHOTOGRAPHS = (
    "Photographs from Debian's packages lomiri-wallpapers-16.04 and -20.04, mate-backgrounds, "
    "plasma-workspace-wallpapers, palapeli-data, tuxpaint-data and tuxpaint-stamps-default. They are under "
    "the GPL, the LGPL and Creative Commons licences, and each package's copyright file names their makers."
)
_DATA = {
    "general": f"Generated masks, blobs and scenes, with {_MNIST} and {_FASHION}.",
    "digits": f"{_MNIST}.",
    "fashion": f"{_FASHION}.",
}
_LIMITS = {
    "general": "Trained on simulated patterns only. It assumes that transmission is not negative.",
    "digits": "It draws upright, centred digits, whatever is on the bench. Its patterns were simulated.",
    "fashion": "It draws upright, centred clothes, whatever is on the bench. Its patterns were simulated.",
}
_PAPER = Conditions(((SIDE, 128, 128),), speckled=0, noiseless=1)
_STORED = Conditions(((SIDE, 128, 128), (SIDE, 100, 160), (SIDE, 48, 480)), speckled=0.25, noiseless=0.6)
_FIXED = Conditions(((SIDE, 64, 512),), speckled=0.6, noiseless=0.2)
# A small grid reaches full sampling at a small cost.
_ANY = Conditions(((SIDE, 32, 256), (SIDE, 100, 640), (32, 48, 640)), speckled=0.7, noiseless=0.15)


def _split(images: Tensor, most: int | None) -> tuple[Tensor, Tensor]:
    """Training and validation images."""
    if len(images) < 2:
        raise ModelError("Training needs at least two images, since some are held out for validation.")
    held = min(1000, max(1, len(images) // 10))
    return images[:-held][:most], images[-held:]


def _plain(images: Tensor) -> Maker:
    return lambda count, side, generator: resized(
        images[torch.randint(len(images), (count,), generator=generator)], side
    )


def _makers(job: Job, prior: str, most: int | None) -> list[Maker]:
    if job.images:
        return [glyphs(part, hard=0, jitter=0.15) for part in _split(read_images(job.images), most)]
    if prior == "general":
        parts = zip(*(_split(data_set(name), most) for name in STORED_PRIORS), strict=True)
        return [general_objects(*sets) for sets in parts]
    return [_plain(part) for part in _split(data_set(prior), most)]


def _loss(rounds: Tensor, objects: Tensor) -> Tensor:
    """Log squared error, whose mean is the PSNR, after the unknown gain; early rounds count a little."""
    gain = (rounds * objects).sum((2, 3), True) / rounds.square().sum((2, 3), True).clamp_min(1e-20)
    errors = ((rounds * gain.detach() - objects).square().mean((2, 3)) + 1e-4).log().mean(1)
    return errors[-1] + 0.05 * errors[:-1].sum()


def _lesson(
    architecture: str,
    settings: dict[str, Any],
    conditions: Conditions,
    batch: int,
    most: int | None,
    job: Job,
) -> Lesson:
    settings = dict(settings)
    prior = settings.pop("prior")
    training, validation = _makers(job, prior, most)
    benches = Benches(job, conditions, stored_prior(prior))

    def attempt(network: nn.Module, step: int, maker: Maker) -> tuple[Tensor, Tensor]:
        bench, generator = benches.at(step), job.generator(2, step)
        side = bench.prior.shape[0]
        objects = maker(batch * SIDE // side, side, generator).to(job.device)
        buckets = benches.buckets(bench, objects, generator)
        if architecture in ("unet", "dncnn"):
            return network(CorrelationSums.of(bench.patterns, buckets).image("gi")), objects
        return network(bench.problem(buckets)), objects

    def validate(network: nn.Module) -> dict[str, float]:
        scores = []
        for step in range(-6, 0):  # training never has these steps' seeds
            rounds, objects = attempt(network, step, validation)
            pairs = zip(rounds[-1].cpu().numpy(), objects.cpu().numpy(), strict=True)
            scores += [score(fitted(image, truth), truth) for image, truth in pairs if truth.std() > 0.02]
        mean = mean_score(scores)
        return {"fitted PSNR": mean.psnr, "fitted SSIM": mean.ssim}

    network = ARCHITECTURES[architecture](**settings)
    return Lesson(network, lambda network, step: _loss(*attempt(network, step, training)), validate)


def _network(
    architecture: str,
    prior: str,
    settings: dict[str, Any],
    conditions: Conditions,
    steps: int,
    batch: int = 16,
    most: int | None = None,
) -> Recipe:
    settings = {**settings, "prior": prior}
    prepare = partial(_lesson, architecture, settings, conditions, batch, most)
    name = f"{architecture}-{prior}"
    return Recipe(
        name, architecture, settings, prepare, steps, _DATA[prior], _LIMITS[prior], 2e-3, takes_user_data=True
    )


def _covariance(name: str, prior: str) -> Recipe:
    def prepare(job: Job) -> Lesson:
        if prior == "general" and not job.images:
            raise ModelError("The recipe covariance learns from your own pictures: name them with --images.")
        images = read_images(job.images) if job.images else data_set(prior)
        moments = StoredCovariance(SIDE)
        moments.learn(resized(_split(images, 30_000)[0], SIDE))
        return Lesson(moments, lambda _network, _step: torch.zeros(()), lambda _network: {})

    limits = "It favours images like those that it learned from, at the same place and size."
    return Recipe(
        name,
        "covariance",
        {"side": SIDE, "prior": prior},
        prepare,
        0,
        _DATA[prior],
        limits,
        takes_user_data=True,
    )


def _papers(prior: str, images: int, epochs: int) -> list[Recipe]:
    """The paper's networks on its own schedule: few images, Adam, and its bench alone."""
    networks: dict[str, dict[str, Any]] = {
        "gfnn": {"shots": 128, "widths": [32, 64, 96], "whiten": False},
        "unet": {"widths": [32, 64, 96]},
        "dncnn": {"depth": 17, "width": 64, "cell": 1},
    }
    recipes = (
        _network(a, prior, s, _PAPER, images * epochs // 128, 128, images) for a, s in networks.items()
    )
    return [replace(r, name=f"{r.name}-paper", optimiser="adam", learning_rate=1e-3) for r in recipes]


def _shipped(prior: str, unrolled_steps: int) -> list[Recipe]:
    general = prior == "general"
    unrolled = {"rounds": 6, "widths": [48, 80], "side": 0 if general else SIDE}
    fixed = _FIXED if general else _STORED
    return [
        _network("unrolled", prior, unrolled, _ANY if general else _STORED, unrolled_steps),
        _network("gfnn", prior, {"shots": 128, "widths": [32, 48, 64]}, fixed, 3000),
        _network("unet", prior, {"widths": [32, 48, 64]}, fixed, 3000),
        _network("dncnn", prior, {"depth": 8, "width": 32, "cell": 2}, fixed, 1200),
    ]


def _recurrent(has_photographs: bool, job: Job) -> Lesson:
    makers = _makers(job, "general", None)
    if not job.images:
        makers = list(map(with_scenes, makers, photographs() if has_photographs else (None, None)))
    return episodes.lesson(job, {"widths": _WIDTHS}, *makers)


_WIDTHS = [48, 64, 80]
_UNROLLED = Recipe(
    "unrolled-general",
    "recurrent",
    {"widths": _WIDTHS, "prior": "general"},
    partial(_recurrent, True),
    27_000,
    f"{_PHOTOGRAPHS} {_DATA['general']}",
    _LIMITS["general"],
    learning_rate=1e-3,
    decay=0.7,
    weight_decay=0.1,
    takes_user_data=True,
)
_QUICK, *_GENERAL = _shipped("general", 9000)
RECIPES = (
    *(_covariance(f"covariance-{prior}", prior) for prior in STORED_PRIORS),
    _covariance("covariance", "general"),
    _UNROLLED,
    replace(_QUICK, name="unrolled-quick"),
    *_GENERAL,
    *_shipped("digits", 3000),
    *_shipped("fashion", 3600),
    replace(
        _UNROLLED,
        name="my-bench",
        prepare=partial(_recurrent, False),
        steps=1500,
        data=_DATA["general"],
        learning_rate=2e-4,
        start_from="unrolled-general",
    ),
    *_papers("digits", 2000, 100),
    *_papers("fashion", 20_000, 5),
)
