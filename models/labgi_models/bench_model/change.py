"""Whether the object changed during the run, so that no one image explains it."""

import math

import torch

from labgi_models.bench_model.fit import BenchFit
from labgi_models.bench_model.light import GroupLight, LowRankLight
from labgi_models.bench_model.series import robust_deviation
from labgi_models.bench_model.structure import Groups
from labgi_models.ghost.measurement import Shape
from labgi_models.motion.detection import (
    HINT_DEVIATIONS,
    MODES,
    affine_light,
    changing_coefficients,
    changing_image,
)

CHANGE_MODES = 24  # the coarsest, in which a change is looked for
CHANGE_DEVIATIONS = 9.0  # of the statistic, which is the greatest of many and has a long tail
LEAST_CHANGE = 0.03  # of the image's energy about its mean
CUTS = 8  # parts into which a run of repeats is cut


def find_change(fit: BenchFit) -> int | None:
    """The row near which the shots before and the shots after show decisively different images."""
    if not fit.predicts or int(fit.used.sum()) < 4 * CHANGE_MODES:
        return None
    return _between_repeats(fit, fit.light) if isinstance(fit.light, GroupLight) else _in_coarse_image(fit)


def changing_share(fit: BenchFit, coarse: BenchFit | None, shape: Shape) -> float:
    """The share of the buckets' variance that an image in motion explains; 0 unless that is likely.

    `coarse` is the fit of an ideal bench to the same dense patterns, corrected and combined.
    """
    run = fit.run
    if run.basis is not None:
        basis = run.basis.take(fit.source[fit.used].numpy())
        energy = changing_coefficients((fit.residual / fit.gain)[fit.used], basis)
    elif run.is_heavy_tailed or coarse is None or run.features is None:
        return 0.0
    elif run.is_grouped and run.has_repeats:  # which combining has taken out of their order in time
        columns = run.features[fit.source[fit.used], :MODES]
        energy = changing_image(fit.residual[fit.used], fit.signal[fit.used], columns, HINT_DEVIATIONS)
    else:
        fit, features = coarse, coarse.run.features
        assert isinstance(fit.light, LowRankLight) and features is not None
        slopes = affine_light(features, fit.light.modes(fit.cleaned[:, None])[:, 0], shape)
        columns = torch.cat([slopes, features[:, :MODES]], 1)
        energy = changing_image(fit.residual, fit.signal, columns, HINT_DEVIATIONS)
    return energy and energy / float(fit.cleaned[fit.used].var())


def _in_coarse_image(fit: BenchFit) -> int | None:
    """The residual's correlation image, summed from the start, strays from zero farthest at a change."""
    assert fit.run.features is not None
    modes = fit.run.features[fit.source, :CHANGE_MODES] * fit.used[:, None]
    modes = modes / modes.norm(dim=0).clamp_min(1e-30)
    residual = fit.residual * fit.used
    series = residual[:, None] if fit.probes is None else torch.cat([residual[:, None], fit.probes[:, :3]], 1)
    size = max(1, len(modes) // 64)
    blocks = len(modes) // size
    products = series[: blocks * size].float().view(blocks, size, -1).mT @ modes[: blocks * size].view(
        blocks, size, -1
    )
    sums, share = products.cumsum(0), (torch.arange(1, blocks + 1) / blocks)[:, None, None]
    strays = ((sums - share * sums[-1]).square() / (share * (1 - share)))[blocks // 16 : -1 - blocks // 16]
    statistics = (strays / (series.square().T.float() @ modes.square()).clamp_min(1e-30)).mean(2)
    (greatest, *chance), place = statistics.amax(0).tolist(), int(statistics[:, 0].argmax())
    # Patterns that resemble their neighbours in time make any unmodelled detail stray.
    usual = max(1.0, sum(chance) / len(chance) / 1.7) if chance else 1.0
    is_decisive = greatest / usual > 1 + CHANGE_DEVIATIONS * math.sqrt(2 / modes.shape[1])
    is_large = float(strays[place, 0].sum()) > LEAST_CHANGE * float(fit.cleaned[fit.used].square().sum()) / 4
    return (place + 1 + blocks // 16) * size if is_decisive and is_large else None


def _between_repeats(fit: BenchFit, light: GroupLight) -> int | None:
    """Giving each group one unknown before a cut and another after explains far more than noise would."""
    structure, residual, rows = light.structure, fit.residual[:, None], torch.arange(len(fit.run))
    if not fit.run.has_repeats:
        return None
    spare = 1 - light.leverage
    checked = fit.used & (spare > 0.1)
    noise = (robust_deviation((fit.residual / spare.sqrt())[checked]) + fit.least_noise) ** 2
    detail = fit.signal * (torch.from_numpy(fit.run.basis.index != 0)[fit.source] if fit.run.basis else 1)
    best, place = LEAST_CHANGE * float(fit.weights @ detail.square()) / 4, None
    for cut in range(len(rows) // CUTS, len(rows) - 1, len(rows) // CUTS):
        split = Groups(type(structure)(2 * structure.group + (rows >= cut), structure.weight), fit.weights)
        left = float(fit.weights @ split.residual(residual)[:, 0].square())
        explained, added = float(fit.weights @ fit.residual.square()) - left, light.groups.spare - split.spare
        level = min(noise, left / split.spare + fit.least_noise**2) if split.spare > added / 4 else noise
        excess = explained - level * (1.2 * added + 1.5 * CHANGE_DEVIATIONS * math.sqrt(2 * added))
        if added > 0 and excess > best:
            best, place = excess, cut
    return place
