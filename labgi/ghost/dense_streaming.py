"""The image of a stream of dense patterns, at a cost and a memory that do not grow with the run.

Up to about a thousand shots are solved exactly, in a `ShotWindow`. Their image starts the `ModeSums`, which
hold any number. Each block is predicted before it is taken in, and the errors show spikes, a blocked beam and
a change of scene.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from labgi.ghost.predictions import JUDGED_SHOTS, Predictions, Stillness, without_spikes
from labgi.ghost.streamed_method import StreamedMethod
from labgi_models.ghost.measurement import Shape, grid_within, resampled
from labgi_models.ghost.mode_sums import DiagonalSystem, ModeSums, Summed
from labgi_models.ghost.priors import stationary_prior
from labgi_models.ghost.shot_block import ShotBlock, without
from labgi_models.ghost.shot_window import Noise, ShotWindow, Windowed
from labgi_models.ghost.systems import NOISE_SHOTS

STREAM_PIXELS = 128**2  # of the grid
EXACT_SHOTS = 1024  # more cost their cube, and add little to the sums
MOVING_SHOTS = 512  # of the window that follows a moving scene
WINDOW_GRID = (8, 64**2)  # pixels for each shot, and the fewest
FIRST_SHOTS = 32  # that make an image
NEW_SCENE_SHOTS = 256  # that replace an image; fewer would look like a flash of noise
STRANGE_SHOTS = 48  # in a row that the image does not predict, before the verdict says so
JUMP_DEVIATIONS = 4.0  # of the buckets, by which their level moves only if the light has come or gone
FAR = 0.2  # of the buckets' variance, by which a window's image misses only another scene
FINE = 0.01  # of the patterns' coarse power, from which the finest modes of the grid count as measured
SOLVE_AGAIN, SOLVE_NOW = 0.05, 0.7  # the share of new shots at which the sums are due, and overdue
NOISE_AGAIN = 0.75  # the same for the noise of a window


class Memory(NamedTuple):
    """Which shots count: all, the newest `window`, or each with a weight that falls by e in `fading`."""

    window: int | None = None
    fading: int | None = None


@dataclass(frozen=True, slots=True)
class _Solved:
    """The images of some sums. Newer sums move them by a linear step."""

    sums: ModeSums
    method: StreamedMethod
    summed: Summed
    taken: int  # the shots of the whole stream until then
    modes: Tensor  # (C, M)
    wiener: Tensor  # (M,)
    follows: float  # the share of a linear method's step that this one takes


class DenseReconstructor:
    """One thread calls `add` and `images`. A second may call `refine`, which does the slow work.

    Attributes:
        is_moving: Set it while the scene moves. Only the newest shots are then used.
        changed_at: The trigger near which the scene last changed. The caller may reset it.
    """

    def __init__(self, shape: Shape, method: StreamedMethod, memory: Memory, device: torch.device) -> None:
        self._memory, self._device = memory, device
        self._prior = method.stored or stationary_prior(grid_within(shape, STREAM_PIXELS)).to(device)
        self.grid, self.predictions = self._prior.shape, Predictions(memory.window or memory.fading)
        self._exact = min(EXACT_SHOTS, memory.window or 2 * (memory.fading or EXACT_SHOTS))
        pixels = max(WINDOW_GRID[0] * self._exact, WINDOW_GRID[1])
        self._coarse = method.stored or stationary_prior(grid_within(self.grid, pixels)).to(device)
        self.use(method)
        self.is_moving, self._stillness = False, Stillness()
        self.changed_at: int | None = None
        self._images: Tensor | None = None
        self._sums: ModeSums | None = None
        self._solved: _Solved | None = None
        self._due: tuple[ModeSums, Summed, int] | tuple[ShotWindow, Windowed, int] | None = None
        self._noise: tuple[ShotWindow, Noise, int] | None = None
        self._drawn: tuple[ShotWindow, Tensor, int] | None = None
        self._window, self._is_current = ShotWindow(self._coarse), True
        self._taken = self._strange = self.last = 0
        self._span = (0, 0, 0)

    def use(self, method: StreamedMethod) -> None:
        """Another method, under the same prior. No shot is lost."""
        self.method, self._is_current = method, False

    @property
    def is_summing(self) -> bool:
        return self._sums is not None

    @property
    def working_grid(self) -> Shape:
        return self.grid if self.is_summing else self._coarse.shape

    @property
    def resolves_less(self) -> bool:
        """Whether the patterns hold detail as fine as the grid, and so probably finer too."""
        if self._solved is None:
            return False
        spectrum = self._solved.summed.spectrum
        return bool(
            spectrum[len(spectrum) * 3 // 4 :].mean() > FINE * spectrum[1 : len(spectrum) // 64 + 2].mean()
        )

    @property
    def is_surprised(self) -> bool:
        """Whether the newest shots are not in the image, because they do not fit it."""
        return self._strange >= STRANGE_SHOTS

    @property
    def span(self) -> tuple[int, int, int]:
        """The first and the last trigger in the newest `images`, and the number of shots."""
        return self._span

    def fewest_shots(self, block: ShotBlock) -> int:
        """In a block under such a background."""
        fewest = max(JUDGED_SHOTS, 8 * block.background_terms)
        return fewest if self.is_summing else 2 * fewest if self._is_full else 1

    def add(self, block: ShotBlock, other: Tensor | None = None, is_unseen: bool = False) -> None:
        """Take in up to about 128 shots on `grid`.

        `other` is another method's image. It shows the spikes until there is an image of the stream's own,
        and is that one's rival in shots that it has not seen.
        """
        rival = other if is_unseen else None
        self._stillness.watch(self._taken, self.predictions.level)
        if self._follows and self._sums is not None:  # their image waits until a window can replace it
            self._sums, self._solved, self._strange = None, None, max(1, self._strange)
        if self._is_full and len(block) >= self.fewest_shots(block):
            self._hand_over(block)
        if self._sums is not None:
            self._add_to_sums(self._sums, block, rival)
            return
        if self._strange and self._images is not None and not self._is_full:
            self._add_strange(block, self._images)
            return
        if (images := other if self._images is None else self._images) is not None:
            block, is_dark = self.predictions.screened(block, images, rival)
            if is_dark:
                self._lose_window(block)
                return
        elif len(block) >= JUDGED_SHOTS:
            block = without_spikes(block, block.patterns[:1] * 0)[0]
        if len(block):
            self._add_to_window(block)

    def images(self, is_last: bool = False) -> Tensor | None:
        """(C, h, w) of the shots so far. None while they are too few."""
        if self._sums is not None:
            solved = self._solved_now(self._sums, is_last)
            summed = self._sums.snapshot()
            self._images = self._prior.synthesise(self._carried(solved, summed))
            self._span = self._sums.first, self.last, self._sums.shots
            if self._taken - solved.taken >= SOLVE_AGAIN * summed.shots:
                self._due = self._sums, summed, self._taken
        elif not (self._is_current or self._strange) and len(self._window) >= min(FIRST_SHOTS, self._exact):
            self._solve_window()
        return self._images

    @property
    def is_refined(self) -> bool:
        return self._due is None

    def refine(self) -> None:
        """Solve the sums again, or measure the window's noise, if enough new shots have come."""
        if (due := self._due) is None:
            return
        if isinstance(due[0], ShotWindow) and isinstance(due[1], Windowed):
            self._noise = due[0], due[1].noise, due[2]
        elif isinstance(due[0], ModeSums) and isinstance(due[1], Summed):
            self._solve(due[0], due[1], due[2])
        self._due = None

    @property
    def _follows(self) -> bool:
        return self.is_moving or self._stillness.is_moving

    @property
    def _hands_over(self) -> bool:
        return not self._follows and (self._memory.window or EXACT_SHOTS + 1) > EXACT_SHOTS

    @property
    def _is_full(self) -> bool:
        """Whether the next block, which measures the window's error, is to start the sums."""
        return self._sums is None and self._hands_over and len(self._window) >= self._exact

    def _add_to_window(self, block: ShotBlock) -> None:
        self._is_current = False
        if _has_jumped(self._window, block):
            self._lose_window(block)
            return
        most = MOVING_SHOTS if self._follows and not self._memory.window else self._exact
        # A window that is to be handed over keeps all that it is given.
        self._window.add(block, 2 * EXACT_SHOTS if self._hands_over else most)
        self._taken += len(block) * (self._sums is None)
        self._strange += len(block) * bool(self._strange)

    def _lose_window(self, block: ShotBlock) -> None:
        """The light has gone or come within this block. The image of the shots before it waits."""
        if not self._strange and self._images is None and len(self._window) >= FIRST_SHOTS:
            self._solve_window()
        self._window = ShotWindow(self._coarse)
        self._strange = 0 if self._images is None else self._strange + len(block)

    def _solve_window(self) -> None:
        window, known = self._window, self._noise
        windowed, start = window.snapshot(), None
        if (
            self._drawn is not None
            and self._drawn[0] is window
            and self._taken - self._drawn[2] < len(window) / 2
        ):
            start = self._drawn[1]
        if known is None or known[0] is not window or 2 * known[1].shots <= min(len(window), NOISE_SHOTS):
            self._noise = known = window, windowed.noise, self._taken
        elif self._taken - known[2] >= NOISE_AGAIN * len(window):
            self._due = window, windowed, self._taken
        images = self.method.images(windowed.problem(known[1]), start)
        self._images, self._is_current = resampled(images, self.grid), True
        self._drawn = window, images, self._taken
        self.last = int(window.blocks[-1].triggers[-1])
        self._span = int(window.blocks[0].triggers[0]), self.last, len(window)

    def _hand_over(self, later: ShotBlock) -> None:
        if not self._is_current:
            self._solve_window()
        assert self._images is not None
        block, background, errors = without_spikes(later, self._images)
        level = errors.square().sum(1) / (len(block) - background.shape[1])
        shots, self._window = self._window.newest(len(self._window)), ShotWindow(self._coarse)
        self._drawn, self._noise = None, self._noise and (self._window, *self._noise[1:])
        self._sums = ModeSums(self._prior, shots, self._images, level, *self._memory)
        self.predictions.expect(
            level.clamp_min(min(self.predictions.level, 1.5 * float(level.mean()))), shots
        )

    def _add_to_sums(self, sums: ModeSums, block: ShotBlock, rival: Tensor | None) -> None:
        solved = self._solved_now(sums)
        modes = self._carried(solved, sums.snapshot())
        images = self._prior.synthesise(modes)
        block, background, errors = without_spikes(block, images)
        if not self.predictions.is_lit(block):
            self._strange += len(block)
        elif self.predictions.is_strange(errors, len(block) - background.shape[1]):
            self._add_strange(block, images)
        else:
            if self._strange:
                self._strange, self._window = 0, ShotWindow(self._coarse)
            self.predictions.add(block, background, errors, rival)
            sums.add(block, background, errors, modes)
            self._taken, self.last = self._taken + len(block), int(block.triggers[-1])

    def _add_strange(self, block: ShotBlock, images: Tensor) -> None:
        """The old images wait, while a window finds out whether the beam is blocked or the scene is new."""
        if not self._strange:  # this block holds some of both
            self._strange = len(block)
            return
        step, before = min(NEW_SCENE_SHOTS, self._exact), self._strange
        self._add_to_window(block)
        if len(self._window) < step or self._strange // step == before // step:
            return
        windowed = self._window.snapshot()
        if not windowed.noise.has_signal:
            if self._sums is not None and len(self._window) >= EXACT_SHOTS:
                self._window = ShotWindow(self._coarse)
            return
        shots = self._window.newest(len(self._window))
        errors = without(shots.background(), shots.buckets - shots.light(images))
        is_new = windowed.holds_image(errors) or self.predictions.is_beaten
        if self._sums is not None and not is_new:  # the same scene, in more noise
            self.predictions.expect(errors.square().mean(1), shots)
            return
        is_far = (
            self._sums is not None or errors.square().sum() > FAR * windowed.system.buckets.square().sum()
        )
        if is_new and is_far and self._had_signal:
            self.changed_at = int(shots.triggers[0])
            self._stillness.changed(self._taken)
        self._sums = self._solved = None
        self._noise, self._strange = (self._window, windowed.noise, self._taken), 0

    @property
    def _had_signal(self) -> bool:
        return self.predictions.has_signal or (self._noise is not None and self._noise[1].has_signal)

    def _solved_now(self, sums: ModeSums, is_last: bool = False) -> _Solved:
        solved = self._solved
        if solved is not None and solved.sums is sums and solved.method is self.method:
            allowed = 0 if is_last else SOLVE_NOW * solved.summed.shots
            if self._taken - solved.taken <= allowed:
                return solved
        return self._solve(sums, sums.snapshot(), self._taken)

    def _solve(self, sums: ModeSums, summed: Summed, taken: int) -> _Solved:
        method, before, problem = self.method, self._solved, summed.problem()
        modes, variances = self._prior.analyse(method.images(problem)), self._prior.variances
        assert isinstance(problem.system, DiagonalSystem)
        wiener, follows = problem.system.wiener(variances, problem.noise(variances)), 0.3
        if before is not None and before.sums is sums and before.method is method:
            step = wiener * (summed.modes - before.summed.modes)
            share = float((step * (modes - before.modes)).sum() / step.square().sum().clamp_min(1e-30))
            follows = (before.follows + min(max(share, 0), 1)) / 2
        solved = _Solved(sums, method, summed, taken, modes, wiener, follows)
        if (newest := self._solved) is before or newest is None or newest.taken <= taken:
            self._solved = solved
        return solved

    @staticmethod
    def _carried(solved: _Solved, summed: Summed) -> Tensor:
        return solved.modes.addcmul(solved.wiener, summed.modes - solved.summed.modes, value=solved.follows)


def _has_jumped(window: ShotWindow, block: ShotBlock) -> bool:
    if len(window) < FIRST_SHOTS:
        return False
    before = torch.cat([each.buckets for each in list(window.blocks)[-128:]], 1).mean(0)[-128:]
    recent = torch.cat([before[-8:], block.buckets.mean(0)])[-8:]
    return bool((recent.median() - before.median()).abs() > JUMP_DEVIATIONS * before.std())
