"""One live pipeline, for the simulator, hardware and replay."""

import time
from typing import Self

from labgi.acquisition.source import Source
from labgi.data.errors import LabgiError
from labgi.live.batch import Limits
from labgi.live.metrics import Meter
from labgi.live.preview import Previewer
from labgi.live.results import Correlation, LiveImage
from labgi.live.running_sums import RunningSums
from labgi.live.settings import LiveSettings
from labgi.live.state import LiveState
from labgi.live.worker import Worker

_LAST_SHOTS_S = 2.0


class Pipeline:
    """Makes images of a source that has started. Reading a result never blocks.

    It outlives the run: until it is closed, new settings are applied to the shots left in the ring.

    Args:
        source: An `Acquisition`, or a replay, after its `start`.
        settings: The method and the shots of each image. `configure` replaces them.

    Attributes:
        notices: What happened to the run itself, each with a `code` and a `text`. Take them from the left.
    """

    def __init__(self, source: Source, settings: LiveSettings | None = None) -> None:
        self._state = LiveState(source, settings or LiveSettings())
        self._relay, self.notices = self._state.relay, self._state.notices
        self._sums, self._worker = RunningSums(self._state), Worker(self._state)
        self._previewer = Previewer(self._state, self._worker)
        self.meter = Meter(source, self._sums, self._previewer)
        parts = (self.meter, self._previewer, self._worker, self._sums, self._relay)
        self._stages = [part.stage for part in parts if part is not None]
        self._stages.append(self._previewer.refining)
        for stage in self._stages:
            stage.start()

    @property
    def correlation(self) -> Correlation | None:
        """The newest plain correlation: `values`, and the `span` of its shots. None at first."""
        return self._sums.newest

    @property
    def image(self) -> LiveImage | None:
        """The newest `reconstruction`, with the `span` of its shots. None at first."""
        return self._previewer.newest

    @property
    def problem(self) -> str:
        """Why there is no image, where the reason is not just too few shots."""
        return self._worker.problem or self._sums.problem or (self._relay.problem if self._relay else "")

    @property
    def outdated(self) -> bool:
        """Whether `image` is from before a change of settings, or before the run's end."""
        return self._worker.outdated

    @property
    def settled(self) -> bool:
        """Whether the results answer the current settings and the newest shots."""
        is_level = self._relay is None or self._relay.is_level
        return is_level and self._worker.idle and self._previewer.idle and self._sums.idle

    def wait_until_settled(self, timeout_s: float) -> bool:
        """For a run that has ended or paused."""
        deadline = time.monotonic() + timeout_s
        while not self.settled and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.settled

    def wait_for_image(self) -> LiveImage:
        """The image of the present settings, and after the run's end its last one, however long that takes.

        Raises:
            LabgiError: If there is none, or the work was cancelled or abandoned.
        """
        while self.outdated and not self._worker.idle and not self._worker.stage.closing.is_set():
            time.sleep(0.01)
        if self._state.ring.closed:  # a stream may have the last few shots still to take
            self.wait_until_settled(_LAST_SHOTS_S)
        if self.outdated or (image := self.image) is None:
            raise LabgiError(
                self.problem
                or "The image was given up before it was finished. Change a setting to make it again."
            )
        return image

    def configure(self, settings: LiveSettings) -> None:
        self._state.settings, self._state.is_exact, self._worker.given_up = settings, False, None

    def clear(self) -> None:
        """Begin the images again from the next shot."""
        self._state.clear()

    @property
    def is_finishing(self) -> bool:
        """Whether the run has ended, and its last image is still being made."""
        request = self._state.request
        return request.ended and self._worker.outdated and self._worker.given_up != request

    @property
    def finishing_s(self) -> float:
        """How long that has taken so far."""
        return time.perf_counter() - self._worker.began_s if self.is_finishing else 0.0

    @property
    def can_solve_again(self) -> bool:
        """Whether the last image came from sums, and the ring still holds all its shots."""
        state, image = self._state, self.image
        if image is None or self.outdated or not self._worker.is_from_sums or state.settings.is_fading:
            return False
        request = state.request
        count = min(state.ring.written - request.start, state.window(request) or state.ring.written)
        return count <= min(state.ring.written - state.ring.oldest, Limits.of(state, request).most)

    def solve_again(self) -> None:
        """Replace that image by what `labgi.reconstruct` makes of the shots. This may take a minute."""
        if self.can_solve_again:
            self._state.is_exact = True

    def cancel(self) -> None:
        """Give up that last image. After `solve_again` the one from the sums stands.

        Otherwise `image` stays `outdated`, and new settings begin the work again.
        """
        if self.is_finishing and self._state.is_exact:
            self._state.is_exact = False
        elif self.is_finishing:
            self._worker.given_up = self._state.request

    def abandon(self) -> None:
        """Begin no more work. Returns at once, unlike `close`."""
        for stage in self._stages:
            stage.closing.set()

    def close(self) -> None:
        """Wait for the image in hand, and end the threads. The source is left as it is."""
        self.abandon()
        for stage in self._stages:
            stage.close()
        self._sums.release()
        self._previewer.release()
        if self._relay is not None:
            self._relay.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
