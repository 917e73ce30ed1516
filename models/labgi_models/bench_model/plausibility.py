"""How much the readings of a basis look like those of an image.

Under a wrong lag or a wrong order they are still the exact coefficients of something. But an image's
coefficients fall from coarse to fine, none exceeds its mean, and their signs line up to make edges.
"""

import math
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from labgi_models.bench_model.series import robust_deviation, student_cost
from labgi_models.ghost.coefficients import Coefficients, SeparableProjection
from labgi_models.ghost.likelihood import DECISIVE
from labgi_models.ghost.measurement import grid_within
from labgi_models.ghost.power_law import PowerLaw
from labgi_models.ghost.priors import stationary_prior
from labgi_models.ghost.tv import gradient
from labgi_models.optics import transforms
from labgi_models.optics.bases import BasisPatterns, Order, hadamard, row_with_sign_changes

COARSE_SHOTS = 4096  # the coarsest, which hold nearly all of the evidence
GRID_SIDE = 32  # of the coarse image that is judged
CONTROLS = 24  # copies of the coefficients with random signs
ORDER_VALUES = 64  # from which one order can be told from another
MOST_NEGATIVE = 0.02  # of an image's energy, which ringing may put below zero
NEGATIVE_NOISE = 0.4  # and of the noise's; it would be half where all is dark
LEAST_MEAN = 0.5  # of the largest coefficient. It is 1 for Hadamard and 0.71 for Fourier, less the noise
STANDS_OUT = 7.0  # robust deviations, which no noise reaches


class Plausibility(NamedTuple):
    """Of one channel's coefficients."""

    log_density: float  # of their sizes, without the mean
    image_odds: float  # the log Bayes factor of their fall from coarse to fine, over white noise
    edges: float  # the log Bayes factor of their signs, over random ones
    mean_fits: bool | None  # whether the mean is read, is the largest and keeps the image of one sign


def plausibility(found: Coefficients, with_edges: bool = True) -> Plausibility:
    """Judge the first channel."""
    variances, order = found.prior_variances.sort(descending=True)
    values, is_mean = found.values[0], torch.from_numpy(found.basis.index == 0)
    (law,) = PowerLaw.fit(values[None, order], variances)
    expected = law.variances(found.prior_variances)
    log_density = -float(student_cost(values, (0.5 * expected).sqrt(), 3)[~is_mean].sum())
    kept = (1 - law.floor / expected) * ~is_mean
    detail = (values * kept).float()
    signs = torch.randint(2, (CONTROLS * with_edges, len(found)), generator=torch.Generator().manual_seed(0))
    prior = stationary_prior(grid_within(found.shape, GRID_SIDE**2))
    # A taper keeps the ringing of a part of the basis from going below zero.
    taper = (-2.5 * order.argsort() / len(order)).exp().float()
    tapered = detail * taper + (values * is_mean).float()
    rows = torch.cat([tapered[None], detail[None], detail * (2 * signs - 1)])
    images = prior.rows.T @ SeparableProjection(found.basis, prior).adjoint(rows) @ prior.columns
    mean_fits, edges = None, 0.0
    if is_mean.any():
        image = images[0] * values[is_mean][0].sign()
        is_largest = values[is_mean].abs()[0] >= LEAST_MEAN * values.abs().max()
        of_noise = ((kept * taper).square() * found.noise[0] / found.precision).sum()
        allowed = MOST_NEGATIVE * image.square().sum() + NEGATIVE_NOISE * of_noise
        mean_fits = bool(is_largest and image.clamp_max(0).square().sum() <= allowed)
    if with_edges:
        roughness = (torch.hypot(*gradient(images[1:])) + 1e-20).sqrt().sum((1, 2)).log()
        deviations = float((roughness[1:].mean() - roughness[0]) / roughness[1:].std().clamp_min(1e-3))
        edges = max(deviations, 0) ** 2 / 2
    return Plausibility(log_density, law.image_odds, edges, mean_fits)


def coarsest(found: Coefficients) -> Coefficients:
    """The coefficients that hold nearly all of the evidence, as one channel."""
    lead = replace(found, values=found.values.mean(0, keepdim=True))
    if len(found) <= COARSE_SHOTS:
        return lead
    return lead.take(torch.from_numpy(np.argpartition(found.basis.fineness, COARSE_SHOTS)[:COARSE_SHOTS]))


def looks_like_an_image(found: Coefficients) -> bool:
    """Whether the sizes or the signs of the coefficients are decisively not those of noise."""
    lead = found.values.mean(0)
    if found.basis.kind == "raster":
        scan = replace(found, values=(lead - lead.median())[None])
        stands_out = scan.values.abs().max() > STANDS_OUT * robust_deviation(scan.values[0])
        return bool(stands_out) or scan.power_laws()[0].image_odds > DECISIVE
    is_mean = torch.from_numpy(found.basis.index == 0)
    if (
        is_mean.any()
        and len(found) > 1
        and lead[is_mean].abs()[0] > lead[~is_mean].abs().max() + STANDS_OUT / 2 * robust_deviation(lead)
    ):
        return True
    judged = plausibility(coarsest(found))
    return max(judged.image_odds, judged.edges / 2) > DECISIVE


def better_order(found: Coefficients, shown: BasisPatterns) -> str | None:
    """A Hadamard order that suits these values decisively better; "" if no known order makes an image."""
    if found.basis.kind == "raster":
        return None
    # The place of each value's function in the run, not counting its inverses and repeats.
    functions, first = np.unique(shown.index[: 4 * COARSE_SHOTS], return_index=True)
    place_of = np.full(found.pixels, COARSE_SHOTS)
    place_of[functions] = first.argsort().argsort()
    rows = np.flatnonzero(place_of[found.basis.index] < COARSE_SHOTS)
    if len(rows) < ORDER_VALUES:
        return None
    rows = rows[place_of[found.basis.index[rows]].argsort(kind="stable")]
    part = replace(found, values=found.values.mean(0, keepdim=True)).take(torch.from_numpy(rows))
    if found.basis.kind == "hadamard":
        places = place_of[part.basis.index]
        rivals = {
            name: replace(part.basis, index=hadamard(found.shape, name).index[places])
            for name in get_args(Order)
        }
        given, *others = (_spread_of_edges(each, part.values[0]) for each in (part.basis, *rivals.values()))
        hopeful = [name for name, other in zip(rivals, others, strict=True) if other < given]
        if hopeful:
            best, name = max(
                (plausibility(replace(part, basis=rivals[name])).edges, name) for name in hopeful
            )
            if best > 1.5 * plausibility(coarsest(found)).edges + 3 * DECISIVE:
                return str(name)
    # Scrambled, an image's values still span decades, but their sizes and signs no longer make sense.
    sizes = part.values[0].abs()
    typical, logs = robust_deviation(sizes), (sizes + 1e-6 * sizes.max() + 1e-300).log().numpy()
    spans_decades = typical > 1e-5 * sizes.max() and (sizes > STANDS_OUT * typical).sum() > 2 + 0.01 * len(
        sizes
    )
    falls = -np.mean((logs - logs.mean()) * part.basis.fineness) / (
        logs.std() * part.basis.fineness.std() + 1e-9
    )
    is_scrambled = (
        len(logs) >= 4 * ORDER_VALUES and spans_decades and falls * math.sqrt(len(logs)) < STANDS_OUT / 2
    )
    return "" if is_scrambled and plausibility(coarsest(found)).edges < 2 * DECISIVE else None


def _spread_of_edges(basis: BasisPatterns, values: Tensor) -> float:
    """How evenly the gradient of a coarse Hadamard image is spread. An object's lies along a few edges."""
    shape = min(basis.shape[1], GRID_SIDE), min(basis.shape[2], GRID_SIDE)
    down, across = basis.half_periods
    kept = (down < shape[0]) & (across < shape[1])
    index = row_with_sign_changes(down[kept], shape[0]) * shape[1] + row_with_sign_changes(
        across[kept], shape[1]
    )
    image = transforms.adjoint(
        BasisPatterns("hadamard", shape, index, np.sign(basis.weight[kept])), values[kept]
    )
    slopes = torch.hypot(*gradient(image[None])) + 1e-100
    return float(slopes.sqrt().mean() / slopes.square().mean() ** 0.25)
