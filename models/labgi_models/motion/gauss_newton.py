"""A last Gauss–Newton step on a motion, under a prior that has learned where the object lies.

The search must allow for light anywhere in the field. The merged image shows which part is dark, and
leaving that part out makes the speed several times more precise.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from labgi_models.ghost.likelihood import Spectrum
from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.ghost.priors import edge_spectrum, stationary_prior
from labgi_models.motion.kinds import Rotation, Steady
from labgi_models.motion.merging import Warp
from labgi_models.motion.poses import SteadyPoses
from labgi_models.optics.warp import image_centre

SHOTS = 400
CAUTION = 1.8  # on the errors, since the prior came from the same buckets; set on simulated runs
DARK = 0.06  # the prior's amplitude where the first image is dark


def refine_motion(
    measurement: DenseMeasurement, shots_of: Callable[[Tensor], Tensor], motion: Steady
) -> Steady:
    """The motion, improved in the parameters that have an error; unchanged unless that shrinks the error."""
    part = measurement.spread(SHOTS)
    warp = Warp.of(SteadyPoses(motion, part.shape), 0, part.shape)
    patterns = warp.merged(part, shots_of).within(64**2).gather()
    patterns = patterns - patterns.mean(0)
    buckets = (part.buckets[:1] - part.buckets[0].mean()).float()
    prior = stationary_prior((patterns.shape[1], patterns.shape[2])).to(patterns.device)
    fineness = prior.frequencies.norm(dim=1) * max(prior.shape) / torch.pi
    amplitudes = (edge_spectrum(fineness / 3) * torch.exp(-((fineness / 30) ** 2))).sqrt()
    kept = int((fineness < 40).sum())

    def solve(support: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        features = prior.analyse(patterns * support)[:, :kept] * amplitudes[:kept]
        spectrum = Spectrum.of(features)
        ratio = max(float(spectrum.noise_ratio(buckets)), 3e-4)
        modes = spectrum.solve(buckets, ratio) @ features * (len(features) / features.square().sum())
        return torch.nn.functional.pad(
            modes, (0, len(amplitudes) - kept)
        ) * amplitudes, lambda y: spectrum.solve(y, ratio)

    rough = prior.synthesise(solve(patterns.new_ones(()))[0] * torch.exp(-((fineness / 20) ** 2)))[0]
    rough = rough if rough.sum() > 0 else -rough  # an inverted detector
    support = (rough.clamp_min(0) / rough.max() + DARK).clamp_max(0.6)
    modes, whiten = solve(support)
    slopes = _slopes(
        prior.synthesise(modes)[0] * support, patterns, measurement.shape, shots_of(part.numbers), motion
    )
    errors = _errors(motion)
    free = errors > 0
    slopes = (slopes - slopes.mean(1, keepdim=True))[free]
    norms = slopes.norm(dim=1, keepdim=True)
    weighted = whiten((slopes / norms).float()).double()
    covariance = torch.linalg.pinv(weighted @ (slopes / norms).T)
    steps, fine = torch.zeros_like(errors), errors.clone()
    steps[free] = (covariance @ (weighted @ buckets[0].double()) / norms[:, 0]).cpu()
    variance = (whiten(buckets) @ buckets.T)[0, 0] / (len(part) - 1)
    fine[free] = ((covariance.diagonal() * variance).sqrt() / norms[:, 0]).cpu()
    if not (fine[0] < errors[0] and (steps.abs() <= 6 * errors).all()):
        return motion
    return _stepped(motion, steps.tolist(), (CAUTION * fine).tolist())


def _errors(motion: Steady) -> Tensor:
    if isinstance(motion, Rotation):
        drift = abs(motion.degrees_per_shot_squared)
        return torch.tensor([motion.degrees_per_shot_error, drift, *motion.centre_error], dtype=torch.float64)
    return torch.tensor(motion.pixels_per_shot_error, dtype=torch.float64)


def _stepped(motion: Steady, steps: list[float], errors: list[float]) -> Steady:
    if not isinstance(motion, Rotation):
        (down, across), error = motion.pixels_per_shot, (errors[0], errors[1])
        return replace(
            motion, pixels_per_shot=(down + steps[0], across + steps[1]), pixels_per_shot_error=error
        )
    centre = motion.centre and (motion.centre[0] + steps[2], motion.centre[1] + steps[3])
    drift = motion.degrees_per_shot_squared + steps[1]
    return Rotation(motion.degrees_per_shot + steps[0], centre, errors[0], (errors[2], errors[3]), drift)


def _slopes(image: Tensor, merged: Tensor, shape: tuple[int, int], shots: Tensor, motion: Steady) -> Tensor:
    """(K, N): how each bucket changes with each parameter of the motion."""
    cells = [size / count for size, count in zip(shape, image.shape, strict=True)]
    down, across = (-gradient for gradient in torch.gradient(image, spacing=cells))
    shots = shots.double().to(image.device)
    if not isinstance(motion, Rotation):
        return (torch.stack([down, across]).flatten(1) @ merged.flatten(1).T) * shots
    rows, columns = (
        (torch.arange(count, device=image.device).float() + 0.5) * cell - 0.5 - middle
        for count, cell, middle in zip(image.shape, cells, motion.centre or image_centre(shape), strict=True)
    )
    turn = (across * rows[:, None] - down * columns) * (torch.pi / 180)
    by_turn, by_row, by_column = torch.stack([turn, down, across]).flatten(1) @ merged.flatten(1).T
    angle = torch.deg2rad(motion.degrees_at(shots))
    cos, sin = angle.cos() - 1, angle.sin()
    centre = [cos * by_row - sin * by_column, sin * by_row + cos * by_column]
    return torch.stack([by_turn * shots, by_turn * shots**2 / 2, *centre])
