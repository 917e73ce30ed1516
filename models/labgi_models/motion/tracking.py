"""A free path from nothing but patterns and buckets: the object and its pose are learnt together."""

import torch

from labgi_models.ghost.measurement import Shape, spread_rows
from labgi_models.motion.adjustment import Adjustment, Layer, Step, Views, followed
from labgi_models.motion.blobs import Blobs
from labgi_models.motion.maps import FIELD, units_per_pixel
from labgi_models.motion.paths import POSE, Path, Smoothness

COARSE, FINEST = 3.5, 1.7  # spacings of the blobs, in units
CANVAS = complex(FIELD, FIELD)  # the corner of the plane on which the object may lie
MOST_BLOBS = 750
FIRST_KNOTS, YOUNG_KNOTS = 3, 10  # of time: in the first fit, and until the object is roughly known
GROWTH = 1.5  # of the shots, after which the object is fitted again
FOLLOWED_KNOTS = 3
FAINT = 0.06  # of the peak, under which the object is taken to be dark


def in_view(path: Path, shape: Shape, spacing: float, margin: float = 0) -> Blobs:
    """The blobs that a path brings into the field, or within a margin of it, for more than a moment."""
    points = Blobs.filling(CANVAS, spacing).points
    poses = path.knots[1:-1, POSE:]
    places = torch.view_as_real(path.model.forward(poses[spread_rows(len(poses), 40)], points)).abs()
    corner = torch.tensor([shape[1], shape[0]]) * units_per_pixel(shape) / 2 + spacing / 2 + margin
    return Blobs(points[(places < corner).all(2).double().mean(0) > 0.03], spacing)


def track(views: Views, path: Path, shape: Shape) -> tuple[Path, Layer, float]:
    """Begin with a few shots, in which the object moves little, and add one knot of time after another."""
    smoothness, noise, fitted = Smoothness.of(path.model), 0.1, 0
    layer, last = Layer.unknown(in_view(path, shape, COARSE, COARSE / 2)), int(views.times[-1]) + 1
    for time in range(min(FIRST_KNOTS, last), last + 1):
        count, path = len(views.during(0, time)), path.until(time - 1)
        if count < 2:
            continue
        if fitted and len(newest := views.during(time - FOLLOWED_KNOTS, time)):
            path = followed(newest, path, layer, 2 * noise + 3 / count, smoothness).path
        if time <= YOUNG_KNOTS or (count >= GROWTH * fitted and time < 0.85 * last) or time == last:
            if time > YOUNG_KNOTS:
                layer = layer.on(in_view(path, shape, COARSE, COARSE), FAINT / 2 * (time < last))
            for _ in range(6 if not fitted else 2 if time < YOUNG_KNOTS - 2 else 1):
                adjustment = Adjustment(
                    views[:count], path, (layer.on(layer.blobs) if fitted or _ else layer,), noise
                )
                step = adjustment.solved(smoothness)
                path, layer, noise = step.path, adjustment.layers[0], max(step.noise, 0.01)
            fitted = count
    return path, layer, noise


def finer(layer: Layer, path: Path, shape: Shape, most: int = MOST_BLOBS) -> Layer:
    """The finest blobs that can be afforded, only where the object has light and was seen."""
    area = len(layer.on(in_view(path, shape, COARSE), FAINT).blobs) * COARSE**2
    spacing = max(FINEST, 1.25 * units_per_pixel(shape), (area / most) ** 0.5)
    return layer.on(in_view(path, shape, spacing), FAINT)


def refine(
    views: Views,
    path: Path,
    layers: tuple[Layer, ...],
    noise: float,
    smoothness: Smoothness,
    rounds: int,
    learns: bool = True,
) -> tuple[Adjustment, Step, Smoothness]:
    """Gauss–Newton steps on all the shots, which also learn how smooth the path is."""
    for _ in range(rounds):
        adjustment = Adjustment(views, path, layers, noise)
        step = adjustment.solved(smoothness)
        for _ in range(2 * learns):
            smoothness = smoothness.learnt(step.path.knots, torch.cholesky_inverse(step.factor))
            step = adjustment.solved(smoothness)
        is_settled = step.length < 0.05 and 0.7 < step.noise / noise < 1.4
        path, layers, noise = step.path, adjustment.layers, step.noise
        if is_settled:
            break
    return adjustment, step, smoothness
