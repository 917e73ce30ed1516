"""What the previews are made from: the sums of dense patterns, or the readings of a repeated basis.

The worker starts a stream from one of its images. From then on only the preview's thread touches it.
"""

import math
import time
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from labgi.data.shots import Shots
from labgi.ghost.inputs import dense_measurement
from labgi.ghost.raw_shots import DARK_SPREAD, frame_spreads
from labgi.ghost.result import Reconstruction
from labgi.live.accumulators import BasisAccumulator, Block, Pairing, SummedShots
from labgi.live.results import LiveImage
from labgi.live.state import LiveState, Request
from labgi_drivers.channels import MONITOR
from labgi_models.compute import find_device
from labgi_models.ghost.basis_update import BasisUpdate
from labgi_models.ghost.measurement import DenseMeasurement, Shape
from labgi_models.ghost.mode_filter import FIRST_BLOCK_SHOTS, ModeFilter

# The notices under which raw shots, once paired and given their sign, are as good as corrected ones.
PLAIN = frozenset({"lag", "inverted", "photon_noise", "coarse_grid"})
BLOCK_SHOTS = (8, 128)  # of the filter: fewer cannot be judged, and more cost their square
_BLOCK_READINGS = 2**16
_DOUBT_S = 3.0  # for which a flaw keeps previews away, so that the two kinds of image do not alternate
_STRANGE_SHOTS = 48  # in a row that the image does not predict, before the verdict says so


def can_stream(state: LiveState, result: Reconstruction) -> bool:
    """Whether raw shots can carry this image forward.

    The filter of dense patterns leaves out spikes and dark spells. In a basis, a pattern's inverse or next
    phase step cancels a slow background.
    """
    if (cycle := state.shown.cycle) is None:
        borne = PLAIN | {"spikes", "blocked"}
    else:
        has_partners = len(cycle) > 1 and cycle.index[0] == cycle.index[1]
        borne = PLAIN | {"drift", "steps"} if has_partners else PLAIN
    return result.fits and all(notice.code in borne for notice in result.notices)


class _Stream:
    """Follows the ring from one place, at one lag and sign."""

    grid: Shape | None = None

    def __init__(self, state: LiveState, request: Request, result: Reconstruction, position: int) -> None:
        self.request, self.lag, self.inverted = replace(request, ended=False), result.lag, result.inverted
        self._state, self._ring, self._shown, self._position = state, state.ring, state.shown, position
        self._device, self._doubted_s = find_device(state.options(request).device), -_DOUBT_S
        self.time_s = 0.0

    @property
    def is_doubted(self) -> bool:
        """Whether the worker has lately found something that this stream cannot allow for."""
        return time.monotonic() < self._doubted_s + _DOUBT_S

    @property
    def is_surprised(self) -> bool:
        """Whether the newest shots are not what the image predicts."""
        return False

    def _next(self, stop: int, most: int) -> Shots:
        """A stream that has fallen most of a ring behind passes over the shots in between."""
        ring = self._ring
        if not ring.closed and self._position < ring.written - ring.capacity * 7 // 8:
            self._position = max(stop - most, 0)
        self._position = max(self._position, ring.oldest)
        shots = ring.get(self._position, max(min(stop, self._position + most), self._position + 1))
        self._position, self.time_s = self._position + len(shots), float(shots.time_s[-1])
        return shots

    def _buckets(self, shots: Shots) -> NDArray[np.float64]:
        channels = {name: values for name, values in shots.channels.items() if name != MONITOR}
        buckets = self.request.calibration.buckets(replace(shots, channels=channels))
        return -buckets if self.inverted else buckets

    def _is_trusted(self, result: Reconstruction) -> bool:
        if not can_stream(self._state, result) or (result.lag, result.inverted) != (self.lag, self.inverted):
            self._doubted_s = time.monotonic()
        return not self.is_doubted


class DenseStream(_Stream):
    """Every shot of dense patterns, in a `ModeFilter`, which leaves out spikes and dark spells by itself."""

    def __init__(
        self, state: LiveState, request: Request, result: Reconstruction, shots: Shots, position: int
    ) -> None:
        """`result` is that of `shots`, which end before `position`."""
        super().__init__(state, request, result, position)
        self._pairing = Pairing(result.lag)
        block = self._paired(shots[~np.isin(np.arange(len(shots)), result.outliers)])
        images = torch.from_numpy(result.values.reshape(-1, *result.values.shape[-2:])).to(self._device)
        self._dark_spread = DARK_SPREAD * float(frame_spreads(block.patterns).max())
        self._filter = ModeFilter(self._measurement(block), images)
        self._shape, self._strange, self._fewest = result.values.shape, 0, FIRST_BLOCK_SHOTS
        self.span: SummedShots | None = SummedShots(
            int(block.triggers[0]), int(block.triggers[-1]), len(block)
        )
        self.grid, self.time_s = self._filter.prior.shape, float(shots.time_s[-1])
        self.first_position, self.seed_shots = position - len(shots), len(shots)

    def read(self, stop: int) -> bool:
        """Take in one block of the shots before `stop`, if there are enough."""
        if stop - self._position < self._fewest or self.span is None:
            return False
        if len(block := self._paired(self._next(stop, BLOCK_SHOTS[1]))):
            # Dark frames predict dark buckets well, but say nothing of the scene.
            is_lit = frame_spreads(block.patterns).min() > self._dark_spread
            if used := is_lit and self._filter.add(self._measurement(block)):
                self.span = SummedShots(self.span.first, int(block.triggers[-1]), self.span.shots + used)
                self._strange, self._fewest = 0, BLOCK_SHOTS[0]
            else:
                self._strange += len(block)
        return True

    @property
    def is_whole(self) -> bool:
        """Whether it works at the patterns' own resolution, and still predicts the shots."""
        return self.grid == self._shape[-2:] and not (self.is_surprised or self.is_doubted)

    @property
    def is_surprised(self) -> bool:
        return self._strange >= _STRANGE_SHOTS

    def has_lost_scene(self, checked: LiveImage) -> bool:
        """Whether the worker has found a good image in shots of which this one predicts none."""
        result = checked.reconstruction
        is_clean = result.has_signal and "blocked" not in {notice.code for notice in result.notices}
        return bool(self._strange and self.span and is_clean and checked.span.first > self.span.last)

    def values(self, checked: LiveImage) -> NDArray[np.float32] | None:
        if not self._is_trusted(checked.reconstruction):
            return None
        return self._filter.images().cpu().numpy().reshape(self._shape)

    def _paired(self, shots: Shots) -> Block:
        patterns = self.request.calibration.patterns(shots, self._shown.lookup)
        return self._pairing.pairs(Block(patterns, self._buckets(shots), shots.trigger))

    def _measurement(self, block: Block) -> DenseMeasurement:
        buckets = torch.from_numpy(np.atleast_2d(block.buckets.T)).to(self._device)
        return dense_measurement(block.patterns, buckets, 1.0)


class BasisStream(_Stream):
    """The newest or the mean reading of each pattern, which brings the worker's newest image up to date."""

    def __init__(self, state: LiveState, request: Request, result: Reconstruction, position: int) -> None:
        super().__init__(state, request, result, position)
        assert state.shown.cycle is not None
        self._latest = self._accumulator = BasisAccumulator(state.shown.cycle, result.lag, keeps_newest=True)
        if request.settings.accumulate:
            self._accumulator = BasisAccumulator(state.shown.cycle, result.lag, keeps_newest=False)
        self._update, self._period = BasisUpdate(state.shown.cycle, self._device), len(state.shown.cycle)
        self._mean_level = state.shown.cycle.offset  # of the patterns; 0 where signed, or for a raster
        self._started_from: LiveImage | None = None
        self._lit_shots = 0  # since the light last went
        self._newest, self._dark_level = np.zeros(0), -math.inf

    @property
    def span(self) -> SummedShots | None:
        return self._accumulator.span

    def read(self, stop: int) -> bool:
        """Take in one block of the shots before `stop`, if there are any."""
        if stop <= self._position:
            return False
        shots = self._next(stop, _BLOCK_READINGS)
        buckets = self._buckets(shots)
        for accumulator in {self._accumulator, self._latest}:
            accumulator.add(self._shown.places(shots), buckets, shots.trigger)
        self._newest = np.concatenate([self._newest, buckets.reshape(len(shots), -1).mean(1)])[
            -_STRANGE_SHOTS:
        ]
        self._lit_shots = 0 if self.is_surprised else self._lit_shots + len(shots)
        return True

    @property
    def is_surprised(self) -> bool:
        """The scene may move, but half its light does not vanish."""
        return bool(len(self._newest) and self._newest.mean() < self._dark_level)

    def has_lost_scene(self, checked: LiveImage) -> bool:
        """Whether the newest readings have left their means behind, and not just for a dark spell."""
        if self._latest is self._accumulator or self._started_from is None or self._lit_shots < self._period:
            return False
        newest, means = (np.atleast_2d(each.readings()[1].T) for each in (self._latest, self._accumulator))
        return not self.is_doubted and self._update.has_moved(
            torch.from_numpy(newest), torch.from_numpy(means)
        )

    def values(self, checked: LiveImage) -> NDArray[np.float32] | None:
        result = checked.reconstruction
        if self.span is None or not self._is_trusted(result):
            return None
        read, readings = self._accumulator.readings()
        if len(read) < self._period:
            return None
        if checked is not self._started_from:
            self._started_from, images = checked, result.values.reshape(-1, *result.values.shape[-2:])
            self._update.start_from(torch.from_numpy(images).to(self._device))
            light = self._mean_level * float(images.sum()) / len(images)
            self._dark_level = float(readings.mean()) - light / 2 if light > 0 else -math.inf
        updated = self._update.images(torch.from_numpy(np.atleast_2d(readings.T)))
        return updated.float().cpu().numpy().reshape(result.values.shape)
