"""Following an object that is already known, through a long run or a live one."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.motion.adjustment import Layer, Views, followed
from labgi_models.motion.blobs import Blur, Blurred
from labgi_models.motion.paths import Path, Smoothness
from labgi_models.motion.tracking import FOLLOWED_KNOTS

LOST = 0.1  # of the buckets' variance, left unexplained beyond three times the noise


@dataclass(frozen=True, slots=True)
class Follower:
    """All that the next shots need of the earlier ones. Times are in the knots of `path`."""

    path: Path
    layers: tuple[Layer, ...]
    noise: float
    blur: Blur
    newest: Views | None = None  # the shots of the last few knots

    def views(self, measurement: DenseMeasurement, times: Tensor) -> Views:
        """Some shots, less the light of any still layer."""
        patterns, buckets = self.blur.of(measurement), measurement.buckets[0].cpu()
        for layer in self.layers[1:]:
            buckets = buckets - patterns.at(layer.blobs.points.expand(len(times), -1)).light @ layer.heights
        return Views(patterns, buckets, times)

    def after(self, views: Views) -> Self | None:
        """With the path carried through these later shots; None if the object is lost."""
        first, path, smoothness = int(views.times[0]), self.path, Smoothness.of(self.path.model)
        if (old := self.newest) is not None:
            patterns = Blurred(torch.cat([old.patterns.values, views.patterns.values]), views.patterns.corner)
            views = Views(
                patterns, torch.cat([old.buckets, views.buckets]), torch.cat([old.times, views.times])
            )
        misfits = []
        for time in range(first + 1, int(views.times[-1]) + 2):
            newest, path = views.during(time - FOLLOWED_KNOTS, time), path.until(time - 1)
            if len(newest):
                step = followed(newest, path, self.layers[0], 2 * self.noise + 0.003, smoothness)
                path = step.path
                misfits.append(step.noise / max(1.0, float(newest.buckets.square().mean())))
        if torch.tensor(misfits).quantile(0.8) > 3 * self.noise + LOST:
            return None
        kept = views.during(time - FOLLOWED_KNOTS, time)
        kept = replace(kept, patterns=replace(kept.patterns, values=kept.patterns.values.clone()))
        return replace(self, path=path, newest=kept)
