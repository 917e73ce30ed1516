"""Speckle and other dense patterns, from the ring to a `DenseReconstructor`."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from labgi.data.notices import Notice
from labgi.data.shots import Shots
from labgi.ghost.dense_streaming import EXACT_SHOTS, DenseReconstructor, Memory
from labgi.ghost.inputs import dense_measurement
from labgi.ghost.options import Options
from labgi.ghost.result import Reconstruction, for_viewing
from labgi.ghost.streamed_method import StreamedMethod
from labgi.live.accumulators import Block, Pairing
from labgi.live.conditioning import DenseConditioner, KnownFlaws
from labgi.live.results import LiveImage
from labgi.live.state import LiveState, Request
from labgi.live.stream import Stream, carried
from labgi_drivers.channels import CLIPPED, FRAME, MONITOR
from labgi_models.ghost.measurement import resampled
from labgi_models.ghost.shot_block import ShotBlock

BLOCK_SHOTS, BLOCK_VALUES = 128, 2**21  # at most, so that a block stays in the processor's cache
YOUNG_SHOTS = 4096  # up to which a stream begins again for a flaw that it did not know of
LAST_SHOTS = 4  # fewer, left over at the end of a run, hold nothing but their own background
_LEAST_POWER = 1e-3  # volts; under it the laser is off


class _Units(NamedTuple):
    """Taken from the first shots, to bring all of them to numbers of order one."""

    pattern: float
    bucket: float
    level: Tensor  # (C, 1)
    power: float

    @classmethod
    def of(cls, pattern: NDArray[Any], buckets: NDArray[np.float64], power: float) -> Self:
        buckets = np.nan_to_num(buckets)
        sizes = [float(np.abs(each, dtype=np.float64).max()) or 1.0 for each in (pattern, buckets)]
        return cls(sizes[0], sizes[1] / 16, torch.from_numpy(buckets[:, :1]), power)


class DenseStream(Stream):
    def __init__(
        self,
        state: LiveState,
        request: Request,
        checked: LiveImage,
        known: KnownFlaws,
        method: StreamedMethod,
        first: int,
    ) -> None:
        super().__init__(state, request, checked.reconstruction, known, first)
        settings, self._shape = request.settings, checked.reconstruction.values.shape
        self._memory = (
            Memory(None, settings.shots_per_image) if settings.is_fading else Memory(state.window(request))
        )
        self._options = state.options(request)
        self._pixels = state.pixels(request)
        self._reconstructor = DenseReconstructor(self._shape[-2:], method, self._memory, self._device)
        self._pairing, self._conditioner = Pairing(self.lag), DenseConditioner()
        self._units: _Units | None = None
        self._waiting: list[ShotBlock] = []
        self._images: Tensor | None = None
        self._rival: tuple[LiveImage, Tensor] | None = None
        self._newest_s = 0.0
        self._moved_until: int | None = None  # the end of the first of the checks that have found a change

    @property
    def is_refined(self) -> bool:
        return self._reconstructor.is_refined

    def refine(self) -> None:
        self._reconstructor.refine()

    @property
    def is_proven(self) -> bool:
        reconstructor = self._reconstructor
        return self.is_summing and reconstructor.predictions.is_sharp and not reconstructor.is_surprised

    @property
    def is_summing(self) -> bool:
        return self._reconstructor.is_summing

    def suits(self, options: Options, checked: LiveImage, known: KnownFlaws) -> bool:
        reconstructor, result = self._reconstructor, checked.reconstruction
        if options != self._options:
            if (method := StreamedMethod.of(options, self._device)) is None:
                return False
            if method.stored is not reconstructor.method.stored:
                return False
            reconstructor.use(method)
            self._options = options
        if self._begins_again(known.codes & DenseConditioner.CORRECTED, YOUNG_SHOTS):
            return False
        self._watch_for_motion(result)
        return True

    def image(self, checked: LiveImage, known: KnownFlaws, is_last: bool) -> Reconstruction | None:
        reconstructor, result = self._reconstructor, checked.reconstruction
        if is_last and sum(map(len, self._waiting)) >= LAST_SHOTS * self._waiting_terms:
            self._take(checked)
        self._images = images = reconstructor.images(is_last)
        is_moving = reconstructor.is_moving and result.has_signal and result.motion is None
        if reconstructor.changed_at is not None or is_moving:
            self._state.scene_changed(reconstructor.changed_at or result.last_trigger)
            reconstructor.changed_at = None
        predictions = reconstructor.predictions
        has_signal = result.has_signal or (predictions.has_signal and not reconstructor.is_surprised)
        if images is None or self._units is None or not has_signal or predictions.is_beaten:
            return None
        if reconstructor.is_surprised and result.fits and result.first_trigger > reconstructor.last:
            return None  # the check has a good image of later shots
        if not reconstructor.is_surprised and not self._waiting:
            self.time_s = self._newest_s
        grid, method = reconstructor.working_grid, reconstructor.method
        small = torch.from_numpy(for_viewing(images.cpu().numpy(), from_zero=True))
        values = resampled(images * (self._units.bucket / self._units.pattern), self._shape[-2:])
        notices = result.notices
        if self.is_summing and method.stored is None:
            is_coarse = grid != self._shape[-2:] and reconstructor.resolves_less
            text = (
                f"Live images work on a grid of {grid[0]}×{grid[1]}, so fine detail is lost. Choose a region."
            )
            others = (each for each in notices if each.code != "coarse_grid")
            notices = (*others, *[Notice("coarse_grid", text)] * is_coarse)
        return carried(
            replace(result, notices=notices),
            values.cpu().numpy().reshape(self._shape),
            reconstructor.span,
            reconstructor.is_surprised,
            image=resampled(small, self._shape[-2:]).clamp_(0, 1).numpy().reshape(self._shape),
            method=method.name,
            prior=None if method.name == "tv" else str(self._options.prior),
            grid=grid,
            weights_sha256=method.trained.sha256 if method.trained else None,
        )

    def _watch_for_motion(self, checked: Reconstruction) -> None:
        """Sums are given up only on the word of two checks with no shot in common."""
        if not checked.has_signal:
            return
        if checked.motion is None and not any(notice.code == "changed" for notice in checked.notices):
            self._reconstructor.is_moving, self._moved_until = False, None
            return
        self._moved_until = self._moved_until or checked.last_trigger
        self._reconstructor.is_moving = not self.is_summing or checked.first_trigger > self._moved_until

    @property
    def _block_shots(self) -> int:
        return max(1, min(BLOCK_SHOTS, BLOCK_VALUES // self._pixels))

    @property
    def _window(self) -> int | None:
        window = self._memory.window
        return window if window is not None and window <= EXACT_SHOTS else None

    @property
    def _waiting_terms(self) -> int:
        return self._waiting[-1].background_terms if self._waiting else 1

    def _add(self, shots: Shots, checked: LiveImage, known: KnownFlaws) -> None:
        block, is_clipped = self._paired(shots, known)
        if block is not None:
            block = self._conditioner.corrected(block, is_clipped, known, self._images)
        if not block:
            return
        self._waiting.append(block)
        self._newest_s = float(shots.time_s[-1])
        if sum(map(len, self._waiting)) >= self._reconstructor.fewest_shots(block):
            self._take(checked)

    def _take(self, checked: LiveImage) -> None:
        block, self._waiting = ShotBlock.joined(self._waiting), []
        result = checked.reconstruction
        other = self._on_grid(checked) if result.has_signal and result.motion is None else None
        self._reconstructor.add(block, other, is_unseen=int(block.triggers[0]) > checked.span.last)
        if not self._reconstructor.is_surprised:
            self.time_s = self._newest_s

    def _on_grid(self, checked: LiveImage) -> Tensor:
        assert self._units is not None
        if self._rival is None or self._rival[0] is not checked:
            values = torch.from_numpy(checked.reconstruction.values).reshape(-1, *self._shape[-2:])
            images = resampled(values.to(self._device), self._reconstructor.grid)
            self._rival = checked, images * (self._units.pattern / self._units.bucket)
        return self._rival[1]

    def _paired(self, shots: Shots, known: KnownFlaws) -> tuple[ShotBlock | None, Tensor]:
        """On the stream's grid, and in numbers of order one."""
        channels, count = shots.channels, len(shots)
        power = self._calibration.power(channels[MONITOR]) if MONITOR in channels else np.ones(count)
        clipped = channels[CLIPPED].reshape(count, -1).any(1) if CLIPPED in channels else np.zeros(count)
        patterns = self._calibration.patterns(shots, self._state.shown.lookup)
        readings = np.column_stack([power, clipped, self._buckets(shots)]).astype(np.float64)
        pairs = self._pairing.pairs(Block(patterns, readings, shots.trigger))
        power, is_clipped = pairs.buckets[:, 0].clip(_LEAST_POWER), torch.from_numpy(pairs.buckets[:, 1] > 0)
        buckets, monitor = pairs.buckets[:, 2:].T, None
        if not len(pairs):
            return None, is_clipped
        self._units = units = self._units or _Units.of(pairs.patterns[0], buckets, float(power[0]))
        usual = units.power
        if MONITOR in channels and FRAME not in channels:  # the unknown offset then follows 1 / power
            buckets, monitor = buckets * (usual / power), torch.from_numpy(usual / power)
        elif "monitor" in known.codes:
            monitor = torch.from_numpy(power / usual)
        scaled = ((torch.from_numpy(buckets) - units.level) / units.bucket).float().to(self._device)
        on_grid = dense_measurement(pairs.patterns, scaled, 1.0).on_grid(self._reconstructor.grid).gather()
        return ShotBlock(
            on_grid / units.pattern, scaled, torch.from_numpy(pairs.triggers), monitor
        ), is_clipped
