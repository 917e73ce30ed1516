"""One live pipeline, for the simulator, hardware and replay."""

import time
from typing import Self

from labgi.acquisition.source import Source
from labgi.live.metrics import Meter
from labgi.live.plan import Planner
from labgi.live.results import Correlation, LiveImage
from labgi.live.running_sums import RunningSums
from labgi.live.settings import LiveSettings
from labgi.live.worker import Worker


class Pipeline:
    """Makes images of a source that has started. Reading a result never blocks.

    It outlives the run: until it is closed, new settings are applied to the shots left in the ring.

    Args:
        source: An `Acquisition`, or a replay, after its `start`.
        settings: The method and the shots of each image. `configure` replaces them.
    """

    def __init__(self, source: Source, settings: LiveSettings | None = None) -> None:
        self._ring = source.ring
        self._planner = Planner(source, settings or LiveSettings())
        self._sums = RunningSums(source, self._planner)
        self._worker = Worker(source, self._planner, self._sums)
        self.meter = Meter(source, self._sums, self._worker)
        self.notices = self._planner.notices  # sentences for the user, to be taken from the left
        self._stages = (self.meter.stage, self._worker.stage, self._sums.stage)
        for stage in self._stages:
            stage.start()

    @property
    def correlation(self) -> Correlation | None:
        """The newest plain correlation: `values` (H, W), and the `span` of its shots. None at first."""
        return self._sums.newest

    @property
    def image(self) -> LiveImage | None:
        """The newest `reconstruction`, with the `span` of its shots. None at first."""
        return self._worker.newest

    @property
    def problem(self) -> str:
        """Why there is no image, where the reason is not just too few shots."""
        return self._worker.problem or self._sums.problem

    @property
    def outdated(self) -> bool:
        """Whether `image` is from before a change of settings, or before the run's end."""
        return self._worker.outdated

    @property
    def settled(self) -> bool:
        """Whether the results answer the current settings and the newest shots."""
        return self._worker.idle and self._sums.covers(self._planner.plan, self._ring.written)

    def wait_until_settled(self, timeout_s: float) -> bool:
        """For a run that has ended or paused."""
        deadline = time.monotonic() + timeout_s
        while not self.settled and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.settled

    def configure(self, settings: LiveSettings) -> None:
        self._planner.change(settings=settings)

    def clear(self) -> None:
        """Begin the images again from the next shot."""
        self._planner.change(start=self._ring.written)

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
