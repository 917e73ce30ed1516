"""Comparing the ways in which the patterns of a basis may be paired with its readings."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from labgi_models.bench_model.plausibility import COARSE_SHOTS, STANDS_OUT, Plausibility, plausibility
from labgi_models.bench_model.run import Run, paired
from labgi_models.bench_model.series import quantiles, robust_deviation, student_cost
from labgi_models.bench_model.structure import Groups, Structure
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.likelihood import DECISIVE

SPOILT = 3.0  # the log odds against any one reading being spoilt
WRONG_MEAN = 6.0  # and against a mean that does not fit the other coefficients
REPEAT_ERROR = 0.1  # by which the evidence of a repeated reading may be wrong, as it is under any flaw
MEAN_DECADES = 2  # over which an image's mean may lie, above its largest other coefficient


class _Folded(NamedTuple):
    readings: Tensor
    groups: Groups
    coefficients: Coefficients
    spoilt: int  # readings that were left out, since their partners contradict them

    def residual(self) -> tuple[Tensor, Tensor]:
        """Of the readings that have partners, in units of their own noise; and the freedom of each."""
        spare = (1 - self.groups.leverage()) * self.groups.weights
        checked = spare > 0.1
        return self.groups.residual(self.readings[:, None])[checked, 0] / spare[checked].sqrt(), spare[
            checked
        ]


class BasisPairing:
    """Judges pairings on the coarsest patterns: by how partners agree, and by the image that they make."""

    def __init__(self, run: Run, readings: Tensor, usable: Tensor) -> None:
        assert run.basis is not None and run.structure is not None
        self._run, self._basis, self._structure, self._usable = run, run.basis, run.structure, usable
        self._readings = readings - quantiles(readings[usable], 0.5)[0]
        self._floor = 1e-4 * float(self._readings[usable].abs().max()) + 1e-30
        self._disagreements: list[float] = []  # of partners, under each pairing that was tried

    @cached_property
    def _is_coarse(self) -> Tensor:
        fineness = self._basis.fineness
        last = min(len(fineness), COARSE_SHOTS) - 1
        return torch.from_numpy(fineness <= np.partition(fineness, last)[last])

    @cached_property
    def doubt(self) -> float:
        """By how much the evidence of two lags for the whole run may differ for no reason."""
        return REPEAT_ERROR * int(self._is_coarse.sum()) * (1 - self._run.distinct_shots / len(self._run))

    def _folded(self, lags: Tensor) -> _Folded | None:
        source, found = paired(self._run.triggers, lags)
        rows = (found & self._usable & self._is_coarse[source]).nonzero()[:, 0]
        if len(rows) < 4:
            return None
        group = self._structure.group[source[rows]].unique(return_inverse=True)[1]
        structure, readings = Structure(group, self._structure.weight[source[rows]]), self._readings[rows]
        groups = Groups(structure, torch.ones_like(readings))
        sizes = groups.residual(readings[:, None])[:, 0].abs()
        is_spoilt = sizes > 2 * STANDS_OUT * (robust_deviation(sizes) + self._floor)
        is_spoilt &= sizes > 0.8 * groups.greatest(sizes)
        # The dark partner of a spoilt fully lit pattern still gives the mean.
        is_spoilt &= ~torch.from_numpy((self._basis.index == 0) & (self._basis.weight.real < 0))[source[rows]]
        if is_spoilt.any():
            groups = Groups(structure, (~is_spoilt).double())
        basis, norms = groups.orthonormal(self._basis.take(source[rows].numpy()))
        values = groups.estimate(readings[:, None])[groups.is_measured].T / norms
        coefficients = Coefficients(
            basis, values, groups.power[groups.is_measured] * norms**2, values[:, 0] * 0
        )
        folded = _Folded(readings, groups, coefficients, int(is_spoilt.sum()))
        if len(residual := folded.residual()[0]):
            self._disagreements.append(robust_deviation(residual))
        return folded

    def _judged(self, folded: _Folded, with_edges: bool = False) -> Plausibility:
        """The noise is the least by which partners disagree. A wrong pairing only adds to that."""
        noise = folded.coefficients.noise + min(self._disagreements, default=0.0) ** 2
        return plausibility(replace(folded.coefficients, noise=noise), with_edges)

    def _agreement(self, folded: _Folded) -> float:
        """The log of how much closer partners are than any two readings, for each degree of freedom."""
        residual, _ = folded.residual()
        if not len(residual):
            return 0.0
        every = (folded.readings.abs() + self._floor).log().mean()
        return float(every - (residual.abs() + self._floor).log().mean())

    def shifts(self, lags: Tensor, near: int) -> list[int]:
        """The best change of the lag, if one stands out. A lag only shifts a scan's image, so it has none."""
        present = self._folded(lags)
        if self._basis.kind == "raster" or present is None:
            return []
        residual, spare = present.residual()
        noise = 2 * robust_deviation(present.readings) ** 2 * float(spare.sum())
        agrees = (
            not present.spoilt and spare @ residual.square() < 0.1 * present.readings.square().sum() + noise
        )
        squares = present.coefficients.values[0].square()
        is_bright = (
            squares[present.coefficients.basis.index == 0].sum() > 0.75 * squares.sum()
        )  # too much to be any other
        if agrees and (is_bright or self._judged(present).mean_fits):
            return []
        shifts = set(range(-near, near + 1))
        lit = self._run.triggers[(self._basis.index == 0) & (self._basis.weight.real > 0)]
        if len(lit):  # the fully lit pattern gives an extreme reading, however late that comes
            for extreme in (self._readings * self._usable).argmax(), (self._readings * self._usable).argmin():
                late = self._run.triggers[extreme] - lit
                shifts.add(int(late[late.abs().argmin()] - lags[extreme]))
        folded = {shift: each for shift in shifts if (each := self._folded(lags + shift))}
        agreements = {shift: self._agreement(each) for shift, each in folded.items()}
        # Partners fix the lag up to a whole number of groups.
        best, error = max(agreements.values()), 5 / math.sqrt(float(spare.sum()) + 1)
        margin = max(error, (best - min(agreements.values())) / 3)
        aligned = [shift for shift in folded if agreements[shift] >= best - margin]
        if not len(lit):  # without the mean, the rest is as well the spectrum of another image
            nearest = min(abs(shift + int(lags[-1])) for shift in aligned)
            aligned = (
                [0] if 0 in aligned else [each for each in aligned if abs(each + int(lags[-1])) == nearest]
            )
        # A mean that is read in every cycle is not lost by chance, so a lag must explain it to be a rival.
        if len(lit) > 1 and (fitting := [k for k in aligned if self._judged(folded[k]).mean_fits]):
            aligned = [k for k in aligned if k in fitting or not k]
        # Repeats agree under every such lag. What they seem to say against one must not outweigh the image.
        partners = {shift: self._of_partners(folded[shift]) for shift in aligned}
        enough, change = max(partners.values()) - self.doubt, DECISIVE / 2 * (self.doubt > 0)
        scores = sorted(
            ((min(partners[k], enough) + self._of_image(folded[k]) - change * (k != 0), k) for k in aligned),
            reverse=True,
        )
        stands_out = len(scores) == 1 or scores[0][0] > scores[1][0] + DECISIVE / 2
        return [scores[0][1]] if scores[0][1] and (stands_out or 0 not in aligned) else []

    def evidence(self, lags: Tensor) -> float:
        """The log Bayes factor of an image under this pairing, over readings that are all drawn alike."""
        folded = self._folded(lags)
        return -math.inf if folded is None else self._of_partners(folded) + self._of_image(folded)

    @cached_property
    def _typical(self) -> float:
        return robust_deviation(self._readings[self._usable]) + self._floor

    def _of_partners(self, folded: _Folded) -> float:
        total = float(folded.groups.weights @ student_cost(folded.readings, self._typical, 1))
        residual, spare = folded.residual()
        if len(residual):
            total -= float(spare @ student_cost(residual, robust_deviation(residual) + self._floor, 2))
        return total - SPOILT * folded.spoilt

    def _of_image(self, folded: _Folded) -> float:
        found = folded.coefficients
        judged, is_mean = self._judged(folded, with_edges=True), torch.from_numpy(found.basis.index == 0)
        # The coefficients' density becomes the readings' by the factor between the two.
        total = judged.log_density + judged.edges - float(found.precision[~is_mean].log().sum()) / 2
        mean = (found.values[0] * found.precision.sqrt())[is_mean]
        if judged.mean_fits:  # of either sign
            return total - float((mean.abs() * 2 * MEAN_DECADES * math.log(10)).log().sum())
        return total - float(student_cost(mean, self._typical, 1).sum()) - WRONG_MEAN * len(mean)
