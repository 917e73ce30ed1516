"""Spikes and dropouts in the buckets, judged by what the other shots predict for them."""

import torch
from torch import Tensor

from labgi_models.ghost.evidence import STAGES, coarse_features
from labgi_models.ghost.frames import GroupFrame
from labgi_models.ghost.likelihood import Spectrum

SUSPECT = 4.0  # robust deviations from the median, past which a bucket is looked at
GUILTY = 8.0  # robust deviations from its prediction
ABSURD = 25.0  # the same, where the other shots predict little
FIT_SHOTS, CHECK_SHOTS, BLOCK = 384, 128, 4096


def _deviation(values: Tensor) -> Tensor:
    return 1.4826 * (values - values.median()).abs().median()


def tamed(buckets: Tensor) -> Tensor:
    """Buckets with spikes cut down, so that one of them cannot hide a lag or a motion."""
    middle, reach = buckets.median(), SUSPECT * _deviation(buckets)
    return buckets.clamp(middle - reach, middle + reach) if reach > 0 else buckets


def find_outliers(frame: GroupFrame, structured: bool) -> Tensor:
    """(N,): the shots to leave out. A basis has huge buckets by right, so it is not judged."""
    buckets = frame.buckets[0]
    suspect = (tamed(buckets) != buckets).cpu()
    guilty = torch.zeros_like(suspect)
    if structured or not suspect.any() or len(frame) < 32 or suspect.float().mean() > 0.3:
        return guilty
    sound = (~suspect).nonzero()[:, 0]
    sound = sound[torch.linspace(0, len(sound) - 1, min(len(sound), FIT_SHOTS + CHECK_SHOTS)).long()]
    checking = torch.arange(len(sound)) % 4 == 0
    for suspects in suspect.nonzero()[:, 0].split(BLOCK):
        shots, order = torch.cat([sound[~checking], sound[checking], suspects]).sort()
        back = order.argsort()
        features, values = coarse_features(frame[shots], STAGES[0][1])[back], buckets[shots][back].float()
        fit = int((~checking).sum())
        features, values = features - features[:fit].mean(0), values - values[:fit].mean()
        errors = values[fit:] - Spectrum.predict(features[:fit], values[:fit], features[fit:])
        usual, errors = _deviation(errors[: len(sound) - fit]), errors[len(sound) - fit :].abs()
        spread = _deviation(values[: len(sound)])
        limit = torch.maximum(GUILTY * usual, 3 * spread) if usual < 0.7 * spread else ABSURD * usual
        guilty[suspects] = (errors > limit).cpu()
    return guilty
