"""A repeated basis as video: the newest or the mean reading of each pattern, and the image of those."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from labgi.data.measurement import Measurement
from labgi.data.shots import Shots
from labgi.ghost.estimating import hurried
from labgi.ghost.methods import find_method
from labgi.ghost.options import Options
from labgi.ghost.preprocessing import WarmStart
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction
from labgi.live.accumulators import BasisAccumulator, Block, Pairing
from labgi.live.conditioning import BasisConditioner, KnownFlaws
from labgi.live.results import LiveImage
from labgi.live.state import LiveState, Request
from labgi.live.stream import Stream, carried
from labgi_models.bench_model.flaws import Flaws
from labgi_models.ghost.basis_update import BasisUpdate

# The flaws that need no correction of the readings.
HARMLESS = frozenset({"lag", "inverted", "photon_noise", "blocked", "changed", "missing"})
# Those for which a young mean is taken again, since it does not correct them before they are known.
REREAD, YOUNG_SHOTS = BasisConditioner.CORRECTED - {"drift", "steps", "spikes", "clipping"}, 2**17
DARK = 0.3  # of its light, under which the scene counts as blocked
BLOCK_SHOTS = 2**13
LEVEL_SHOTS = 48  # whose mean shows whether the light has gone
SOLVE_AGAIN = 0.2  # the share of new shots at which the method is run again


class BasisStream(Stream):
    """The method solves the readings a few times a second, and `BasisUpdate` carries its image forward."""

    def __init__(
        self, state: LiveState, request: Request, checked: LiveImage, known: KnownFlaws, first: int
    ) -> None:
        super().__init__(state, request, checked.reconstruction, known, first)
        assert state.shown.cycle is not None
        self._cycle, settings = state.shown.cycle, request.settings
        self._options, self._accumulates = state.options(request), settings.accumulate
        is_averaged = settings.accumulate or settings.is_fading
        self._pairing, self._conditioner = Pairing(self.lag), BasisConditioner(self._cycle.index, is_averaged)
        self._latest = self._means = BasisAccumulator(self._cycle, 0, keeps_newest=True)
        if is_averaged:
            fading = settings.shots_per_image if settings.is_fading else None
            self._means = BasisAccumulator(self._cycle, 0, keeps_newest=False, fading=fading)
        self._update = BasisUpdate(self._cycle, self._device)
        self._due: tuple[NDArray[np.float64], Options, str, int] | None = None
        self._solved: tuple[Reconstruction, Options, int] | None = None  # with the shots taken until then
        self._solved_readings: NDArray[np.float64] | None = None
        self._started_from: Reconstruction | None = None
        self._taken = self._lit_shots = 0  # in all, and since the light last went
        self._light = 0.0
        self._lit_trigger = 0  # the last that had light
        self._newest, self._dark_level = np.zeros(0), -math.inf

    @staticmethod
    def can_follow(state: LiveState, options: Options, known: KnownFlaws) -> bool:
        """Whether the method's image is in the readings' unit, and the readings can be corrected."""
        assert state.shown.cycle is not None
        index = state.shown.cycle.index
        has_partners = len(index) > 1 and index[0] == index[1]
        borne = HARMLESS | BasisConditioner.CORRECTED if has_partners else HARMLESS
        return known.codes <= borne and find_method(options.method).kind in ("auto", "solver", "network")

    def suits(self, options: Options, checked: LiveImage, known: KnownFlaws) -> bool:
        self._options = options
        if self._means is not self._latest and self._begins_again(known.codes & REREAD, YOUNG_SHOTS):
            return False
        return self.can_follow(self._state, options, known)

    @property
    def is_refined(self) -> bool:
        return self._due is None

    def refine(self) -> None:
        if (due := self._due) is not None:
            self._solve(*due)
            self._due = None

    def image(self, checked: LiveImage, known: KnownFlaws, is_last: bool) -> Reconstruction | None:
        result, span = checked.reconstruction, self._means.span
        is_wrong = any(notice.code in ("order", "worse_than_textbook") for notice in result.notices)
        if span is None or not result.has_signal or is_wrong:
            return None
        read, readings = self._means.readings()
        if len(read) < len(self._cycle):
            return None
        if self._has_lost_scene(readings):
            self._means = self._latest.as_mean(self._means.fading)
            self._state.scene_from = max(1, self._reader.position - len(self._cycle))
            self._state.scene_changed(span.last)
            span, readings = self._means.span or span, self._means.readings()[1]
        job, solved = (readings, self._options, result.method, self._taken), self._solved
        is_first = solved is None or solved[1] != self._options
        solved = self._solve(*job) if solved is None or is_first else solved
        if (start := solved[0]) is not self._started_from:
            images = start.values.reshape(-1, *start.values.shape[-2:])
            self._update.start_from(torch.from_numpy(images).to(self._device))
            self._started_from = start
            if self._lit_shots >= len(self._cycle):
                self._expect(start, float(self._newest.mean()))
        if is_first or self._taken - solved[2] >= SOLVE_AGAIN * span.shots:  # the first was made in a hurry
            self._due = job
        values = self._update.images(torch.from_numpy(np.atleast_2d(readings.T))).float().cpu().numpy()
        return carried(
            result,
            values.reshape(start.values.shape),
            span,
            self._is_dark,
            method=start.method,
            prior=start.prior,
            grid=start.grid,
            std=start.std,
            weights_sha256=start.weights_sha256,
        )

    @property
    def _block_shots(self) -> int:
        return BLOCK_SHOTS

    @property
    def _window(self) -> int | None:
        return 2 * len(self._cycle) if self._means is self._latest else None

    @property
    def _is_dark(self) -> bool:
        """The scene may move, but most of its light does not vanish."""
        return bool(len(self._newest) and self._newest.mean() < self._dark_level)

    def _add(self, shots: Shots, checked: LiveImage, known: KnownFlaws) -> None:
        pairs = self._pairing.pairs(
            Block(self._state.shown.places(shots), self._buckets(shots), shots.trigger)
        )
        if not len(pairs):
            return
        levels = np.concatenate([self._newest, pairs.buckets.reshape(len(pairs), -1).mean(1)])
        self._newest, self.time_s = levels[-LEVEL_SHOTS:], float(shots.time_s[-1])
        levels = uniform_filter1d(levels, LEVEL_SHOTS)
        if self._started_from is None:
            self._expect(checked.reconstruction, float(np.quantile(levels, 0.9)))
        is_dark = levels < self._dark_level
        is_lit = not is_dark.any()
        self._lit_shots = self._lit_shots + len(pairs) if is_lit else 0
        places, buckets, triggers = self._conditioner.corrected(
            pairs.patterns, pairs.buckets, pairs.triggers, known, self._light
        )
        self._latest.add(places, buckets, triggers)
        if self._means is not self._latest:
            kept = ~np.isin(
                triggers, pairs.triggers[maximum_filter1d(is_dark, 3 * LEVEL_SHOTS // 2)[-len(pairs) :]]
            )
            self._means.add(places[kept], buckets[kept], triggers[kept])
        self._taken += len(places)
        # A scene with less light, or none, must not be waited out for ever.
        if not is_lit and checked.reconstruction.fits and checked.span.first > self._lit_trigger:
            self._dark_level = -math.inf
        elif is_lit:
            self._lit_trigger = int(pairs.triggers[-1])

    def _expect(self, result: Reconstruction, level: float) -> None:
        """The light of this image, whose mean reading is `level`. Signed patterns show no such light."""
        self._light = light = self._cycle.offset * float(result.values.sum((-2, -1)).mean())
        self._dark_level = level - (1 - DARK) * light if light > 0 and result.has_signal else -math.inf

    def _has_lost_scene(self, means: NDArray[np.float64]) -> bool:
        """Whether the newest readings have left their means behind, and not just with the laser's power."""
        if not self._accumulates or self._started_from is None or self._lit_shots < len(self._cycle):
            return False
        newest, older = (np.atleast_2d(each.T) for each in (self._latest.readings()[1], means))
        if not self._update.has_moved(torch.from_numpy(newest), torch.from_numpy(older)):
            return False
        if (self._conditioner.gains == 1).all():
            return True
        newest, older = (each - each.mean(1, keepdims=True) for each in (newest, older))
        steadied = newest / self._conditioner.gains
        steadied *= np.linalg.norm(older) / np.linalg.norm(steadied)
        return self._update.has_moved(torch.from_numpy(steadied), torch.from_numpy(older))

    def _is_moving(self, readings: NDArray[np.float64]) -> bool:
        """Whether the scene has changed since the last solve. Speed then matters most."""
        if self._started_from is None or self._solved_readings is None:
            return True
        pair = (torch.from_numpy(np.atleast_2d(each.T)) for each in (readings, self._solved_readings))
        return self._update.has_moved(*pair)

    def _solve(
        self, readings: NDArray[np.float64], options: Options, method: str, taken: int
    ) -> tuple[Reconstruction, Options, int]:
        plain = replace(options, lag=0, motion="none", flaws=Flaws.none())
        with hurried(self._solved is None or self._solved[1] != options or self._is_moving(readings)):
            result = reconstruct_with(
                plain, Measurement(self._cycle, readings, np.arange(len(readings))), WarmStart(method=method)
            )
        self._solved_readings = readings
        if result.has_signal or self._solved is None:
            self._solved = result, options, taken
        else:
            self._solved = self._solved[0], options, taken
        return self._solved
