"""How well a streamed image predicts each block of shots before it has seen them."""

import math

import torch
from torch import Tensor

from labgi_models.ghost.shot_block import ShotBlock, without

JUDGED_SHOTS = 16  # the fewest whose errors can be told from their background
UNLIT = 0.1  # of the predicted variance of the buckets, under which no light comes through the object
SPIKE_DEVIATIONS = 7.0  # of a bucket from its prediction; the deviation is known only from a few shots
LEVEL_SHOTS = 256  # over which the errors are averaged
STRANGE = 3.0  # times the least squared error so far, beyond what chance adds to a short block
CREPT = 1.8  # the same for the running average, which chance takes to 1.4 in a million shots
DARK = 0.01  # of the patterns' variance, under which the frames are dark or the diffuser has stopped
RESTLESS_SHOTS = 4096  # within which a second change means that the scene moves
RESTED = 0.4  # of the errors of a moving scene, under which it has stopped
PROOF_SHOTS = 32  # whose agreement with the prediction counts as one trial
PROOF_DEVIATIONS = 5.0
RIVAL_WINS, RIVAL_LOSES = 0.3, 0.7  # of the squared error; between them, the last verdict stands


def without_spikes(block: ShotBlock, images: Tensor) -> tuple[ShotBlock, Tensor, Tensor]:
    """The shots that are no spikes, their background (n, k), and the images' errors (C, n) without it."""
    errors, background = block.buckets - block.light(images), block.background()
    # A spike would spread through the background's fit, so that is used only where it must be.
    lead = (without(background, errors) if block.background_terms > 1 else errors).mean(0).cpu()
    if not (is_usual := _is_usual(lead)).all():
        block, errors = block[is_usual], errors[:, is_usual]
        background = block.background()
    return block, background, without(background, errors)


def _is_usual(errors: Tensor) -> Tensor:
    distances = (errors - errors.median()).abs()
    return distances <= SPIKE_DEVIATIONS * distances.quantile(0.7) * (1 + 8 / len(errors))


class Predictions:
    """Running verdicts. `memory` is the number of shots after which a proof of signal lapses.

    Attributes:
        has_signal: The predictions follow the buckets beyond chance, however the shots hang together in time.
        is_beaten: A rival image predicts them far better.
    """

    def __init__(self, memory: int | None) -> None:
        self._kept = math.exp(-PROOF_SHOTS / max(memory, 64 * PROOF_SHOTS)) if memory else 1.0
        self._trial, self._trial_shots, self._agreement, self._spread = 0.0, 0, 0.0, 0.0
        self._level: Tensor | None = None
        self._slow: Tensor | None = None
        self._least: Tensor | None = None
        self._variance = self._signal = self._rivalry = 0.0
        self._recent = torch.zeros(0)  # errors, against which a short block is searched for spikes
        self._unjudged: list[tuple[ShotBlock, Tensor]] = []
        self.has_signal = self.is_beaten = False

    def expect(self, level: Tensor, shots: ShotBlock) -> None:
        """From now on, squared errors (C,) of at most about this size, and patterns as bright as these."""
        self._level = self._slow = self._least = level
        self._variance = _variance(shots)

    @property
    def level(self) -> float:
        """The mean square of the newest errors."""
        return math.inf if self._level is None else float(self._level.mean())

    @property
    def is_sharp(self) -> bool:
        """Whether the errors are so small that shots of anything else would be strange."""
        return self._least is not None and 2 * STRANGE * float(self._least.mean()) < self._signal

    def is_lit(self, block: ShotBlock) -> bool:
        return _variance(block) > DARK * self._variance

    def is_strange(self, errors: Tensor, freedom: int) -> bool:
        """Whether these errors are too large, or the newest have crept up, as no still scene lets them."""
        assert self._least is not None and self._level is not None
        least = self._least.clamp_min(1e-30)
        ratio, crept = (
            float((each / least).mean()) for each in (errors.square().sum(1) / freedom, self._level)
        )
        return ratio > STRANGE + 48 / freedom or crept > CREPT or self.is_beaten

    def screened(self, block: ShotBlock, images: Tensor, rival: Tensor | None) -> tuple[ShotBlock, bool]:
        """Take a block of any length. Returns it without spikes, and whether its light has gone."""
        if len(block) >= JUDGED_SHOTS:
            block, background, errors = without_spikes(block, images)
            judged, self._unjudged = block, []
        else:
            errors = block.buckets - block.light(images)
            self._recent = torch.cat([self._recent, errors.mean(0).cpu()])[-2 * JUDGED_SHOTS :]
            is_usual = _is_usual(self._recent)[-len(block) :]
            block = block[is_usual]
            self._unjudged.append((block, errors[:, is_usual]))
            if sum(len(each) for each, _ in self._unjudged) < JUDGED_SHOTS:
                return block, False
            blocks, parts = zip(*self._unjudged, strict=True)
            judged, self._unjudged = ShotBlock.joined(blocks), []
            background = judged.background()
            errors = without(background, torch.cat(parts, 1))
        buckets = without(background, judged.buckets)
        if not self.is_lit(judged) or buckets.square().sum() < UNLIT * (buckets - errors).square().sum():
            self._variance = 0.0  # so that a dimmer beam is taken up
            return block, True
        self._variance = _variance(judged)
        self.add(judged, background, errors, rival)
        return block, False

    def add(self, block: ShotBlock, background: Tensor, errors: Tensor, rival: Tensor | None) -> None:
        """`errors` (C, n) are those of the stream's image, less the background."""
        freedom = max(1, len(block) - background.shape[1])
        share, buckets = freedom / (freedom + LEVEL_SHOTS), without(background, block.buckets)
        squares = errors.square().sum(1) / freedom
        self._level = squares if self._level is None else self._level.lerp(squares, share)
        if self._slow is not None and self._least is not None:
            # A first guess is soon replaced; later the average is so long that its least is no accident.
            self._slow = self._slow.lerp(
                squares, share if self._slow.mean() > 1.5 * self.level else share / 4
            )
            self._least = self._least.minimum(self._slow)
        predicted = buckets - errors
        self._signal += share * (float(predicted.square().mean()) - self._signal)
        self._trial += float(torch.cosine_similarity(predicted.flatten(), buckets.flatten(), 0, 1e-30))
        self._trial_shots += len(block)
        if self._trial_shots >= PROOF_SHOTS:
            self._agreement = self._kept * self._agreement + self._trial
            self._spread = self._kept**2 * self._spread + self._trial**2
            self._trial, self._trial_shots = 0.0, 0
            bar = PROOF_DEVIATIONS - self.has_signal  # so that a proof on the edge does not come and go
            self.has_signal = self._agreement > bar * math.sqrt(self._spread)
        if rival is not None:
            theirs = (buckets - without(background, block.light(rival))).square().sum()
            ratio = float((theirs / errors.square().sum().clamp_min(1e-30)).clamp(0.01, 2))
            self._rivalry += share * (math.log(ratio) - self._rivalry)
            self.is_beaten = self._rivalry < math.log(RIVAL_LOSES if self.is_beaten else RIVAL_WINS)


class Stillness:
    """A scene that changes twice in quick succession is taken to be moving, until its errors fall."""

    def __init__(self) -> None:
        self._changed_at, self._usual = -math.inf, 0.0
        self.is_moving = False

    def changed(self, shots: int) -> None:
        """The scene has changed, after this many shots of the run."""
        self.is_moving, self._changed_at, self._usual = shots < self._changed_at + RESTLESS_SHOTS, shots, 0.0

    def watch(self, shots: int, level: float) -> None:
        """Take the level of the errors after this many shots."""
        if self.is_moving and (age := shots - self._changed_at) > 3 * LEVEL_SHOTS:
            self._usual = max(self._usual, level)
            if level < RESTED * self._usual or age > 2 * RESTLESS_SHOTS:
                self.is_moving, self._changed_at = False, shots


def _variance(block: ShotBlock) -> float:
    """Of a pixel from shot to shot, from a few of each."""
    step = max(1, min(block.patterns.shape[1:]) // 16)
    return float(block.patterns[-128:, ::step, ::step].var(0, correction=0).mean())
