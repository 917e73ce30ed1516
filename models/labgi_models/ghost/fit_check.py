"""The fit check: does an image predict buckets that it has not seen, as well as the textbook image does?"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.measurement import DenseMeasurement, spread_rows
from labgi_models.ghost.survey import HELD_OUT_SHARE, Survey
from labgi_models.ghost.systems import HeldOut
from labgi_models.optics import transforms

FEWEST_HELD_OUT = 8  # shots, from which a gain, an offset and an error can all be found
BETTER_DEVIATIONS = 1.0  # by which a rival must lead; between equals, either will do
NEGLIGIBLE = 3e-5  # of the buckets' variance; a smaller lead says nothing about what they do not show
DECISIVE_DEVIATIONS, DECISIVE_FACTOR = 3.5, 1.25  # a lead beyond doubt, and of 1 dB in the squared error


class FitCheck:
    """Holds out the last shots of dense patterns, or some of the finer coefficients of a basis."""

    def __init__(
        self, data: DenseMeasurement | Coefficients, survey: Survey | None, most_channels: int
    ) -> None:
        self._data, self._survey = data, survey
        values = data.values if isinstance(data, Coefficients) else data.buckets
        self.shots = len(data) // HELD_OUT_SHARE * (len(data) >= HELD_OUT_SHARE * FEWEST_HELD_OUT)
        # A batch shares its prior's level, so every channel is brought to one size.
        spread = values.square().mean(1).sqrt() if isinstance(data, Coefficients) else values.std(1)
        # A dead channel is solved as a copy of a live one, and then scaled to nothing.
        self._scales, is_live = spread, (spread > 1e-9 * spread.max()).cpu()
        self._solved = torch.where(is_live, torch.arange(len(values)), int(spread.argmax()))
        self._checked = self._solved[spread_rows(len(values), most_channels)]

    def _in_order(self) -> DenseMeasurement | Coefficients:
        """The data with the held-out shots last."""
        data = self._data
        if isinstance(data, DenseMeasurement):
            return data
        finer = data.prior_variances.argsort()[: len(data) * 3 // 4].cpu()
        is_held = torch.zeros(len(data), dtype=torch.bool)
        is_held[
            finer[torch.randperm(len(finer), generator=torch.Generator().manual_seed(0))[: self.shots]]
        ] = True
        return data.take(is_held.argsort(stable=True))

    def batch(
        self, sign: int, is_checked: bool = True
    ) -> tuple[DenseMeasurement | Coefficients, HeldOut | None]:
        """The channels at one size and with this sign; then, if they are checked, blind copies of a few."""
        is_checked = is_checked and self.shots > 0
        data, count = self._in_order() if is_checked else self._data, len(self._scales)
        rows = torch.cat([self._solved, self._checked[: len(self._checked) * is_checked]])
        held_out, scales = (
            HeldOut(self.shots, torch.arange(len(rows)) >= count),
            sign * self._scales[rows, None].clamp_min(1e-100),
        )
        if isinstance(data, Coefficients):
            data = replace(
                data, values=data.values[rows] / scales, noise=data.noise[rows] / scales[:, 0] ** 2
            )
        else:
            data = replace(data, buckets=data.buckets[rows] / scales)
        return data, held_out if is_checked else None

    def split(self, images: Tensor, sign: int, is_checked: bool) -> tuple[Tensor, Tensor | None]:
        """From a batch's images: those of the channels in their own units, and the blind copies' errors."""
        blind = sign * images[len(self._scales) :]
        return self.own(images), self._errors(blind, fits_gain=False) if is_checked and self.shots else None

    def own(self, images: Tensor) -> Tensor:
        """Of a batch's images, those of the channels, in their own units."""
        return images[: len(self._scales)] * self._scales[:, None, None].float()

    def _errors(self, images: Tensor, fits_gain: bool, with_total: bool = False) -> Tensor:
        """(T, n): the held-out buckets of the checked channels less what these images (T, H, W) predict."""
        data, scales = self._in_order(), self._scales[self._checked, None]
        if isinstance(data, Coefficients):
            held = data.take(torch.arange(len(data) - self.shots, len(data)))
            values = held.values[self._checked] / scales
            return (values - transforms.forward(held.basis, images.double())) / (
                values.std(1, keepdim=True) + 1e-30
            )
        part = data[-self.shots :]
        predicted = part.forward(torch.cat([images, torch.ones_like(images[:1])])).double()
        predicted, buckets = (
            each - each.mean(1, keepdim=True) for each in (predicted, part.buckets[self._checked] / scales)
        )
        if not fits_gain:
            return buckets - predicted[:-1]
        columns = torch.stack([predicted[:-1], predicted[-1:].expand_as(buckets)][: 1 + with_total], 2)
        columns = torch.nn.functional.normalize(columns, dim=1)
        errors = buckets - (columns @ (torch.linalg.pinv(columns) @ buckets[..., None]))[..., 0]
        result: Tensor = errors * math.sqrt((self.shots - 1) / (self.shots - 1 - columns.shape[2]))
        return result

    def prefers(self, errors: Tensor | None, others: Tensor | None, decisively: bool = False) -> bool:
        """Whether the first errors are smaller, by more than chance in which shots were held out."""
        assert errors is not None and others is not None
        if decisively and others.square().mean() < DECISIVE_FACTOR * errors.square().mean():
            return False
        deviations = DECISIVE_DEVIATIONS if decisively else BETTER_DEVIATIONS
        unit = (errors.square() + others.square()).mean(1, keepdim=True).clamp_min(1e-300)
        lead = ((others.square() - errors.square() - NEGLIGIBLE) / unit).mean(0)
        return bool(lead.mean() > deviations * lead.std() / math.sqrt(len(lead)))

    def trails_textbook(self, images: Tensor, errors: Tensor | None) -> bool:
        """Whether the `dgi` image predicts decisively better.

        A method that ran only on all the shots has no `errors`. It must then at least fit those that it saw.
        """
        if not self.shots or self._survey is None:
            return False
        ours = self._errors(images[self._checked].float(), fits_gain=True) if errors is None else errors
        textbook = self._errors(
            self._survey.seen.image("dgi")[self._checked], fits_gain=True, with_total=True
        )
        return self.prefers(textbook, ours, decisively=True)
