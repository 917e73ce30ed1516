"""What the analog detector and the photon counter share: triggers, buffers and reading counters."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.errors import DataLostError
from labgi_drivers.keys import Key
from labgi_drivers.protocols import Timing

WIRED = {"trigger": ("clock", "camera")}
BUFFERED_S = 10.0  # of samples; they are small, so the buffer can outlast a long pause of the computer
READ_EVERY_S = 0.01  # thousands of tiny reads a second overflow the buffer
POLL_S = 0.002  # short beside an SLM's settling, since single shots wait for it
TIMEBASE_HZ = 20e6  # the one that M-series cards, X-series cards and cDAQ chassis all have


@dataclass(frozen=True, slots=True, kw_only=True)
class TriggerSettings:
    trigger: Annotated[
        Literal["clock", "camera", "software"],
        Key("What starts each reading: the shot clock, the camera's exposure output, or labgi itself"),
    ] = "clock"
    trigger_terminal: Annotated[
        str | None,
        Key("The pin; by default, the output of ctr0 inside the same card", "Trigger pin", only=WIRED),
    ] = None
    trigger_edge: Annotated[
        Literal["rising", "falling"],
        Key("Falling suits an open collector with a pull-up", only=WIRED, rare=True),
    ] = "rising"
    timestamp_counter: Annotated[
        str | None,
        Key(
            "A spare counter that times each shot, to locate a lost trigger",
            "Shot timer",
            only=WIRED,
            rare=True,
        ),
    ] = None
    server: Annotated[
        str | None, Key("The host:port of NI's gRPC Device Server, for a card in another computer", rare=True)
    ] = None

    def __post_init__(self) -> None:
        if self.trigger == "camera" and self.trigger_terminal is None:
            raise ValueError(
                "trigger_terminal must name the pin that the camera's exposure output is wired to"
            )
        if self.trigger == "software" and (self.trigger_terminal or self.timestamp_counter):
            raise ValueError('with trigger = "software", leave out trigger_terminal and timestamp_counter')


def buffer_size(timing: Timing) -> int:
    """In shots. Cards want a multiple of their transfer size."""
    return 16 * int(timing.rate_hz * BUFFERED_S / 16 + 1)


def read_counts(task: Any, count: int) -> NDArray[np.uint32]:
    """That many samples of a counter, which have already arrived or are just about to."""
    from nidaqmx.stream_readers import CounterReader

    counts, reader = np.empty(count, np.uint32), CounterReader(task.in_stream)
    reader.verify_array_shape = False
    if count and reader.read_many_sample_uint32(counts, count, 1.0) != count:
        raise DataLostError("A counter lost count: the card returned only part of its samples.")
    return counts


class Timestamps:
    """A counter of the card's timebase, which is read out at each pulse of a clock inside the card."""

    def __init__(self, task: Any, counter: str, clock: str, rate_hz: float, buffered: int) -> None:
        from nidaqmx.constants import AcquisitionType, Edge

        self._task, self._ticks = task, 0
        edges = task.ci_channels.add_ci_count_edges_chan(counter)
        edges.ci_count_edges_term = f"/{clock.split('/')[1]}/20MHzTimebase"
        task.timing.cfg_samp_clk_timing(rate_hz, clock, Edge.RISING, AcquisitionType.CONTINUOUS)
        task.in_stream.input_buf_size = buffered

    def read(self, count: int, first: bool) -> NDArray[np.float64]:
        """The times of the next samples, in seconds. `first` says that the task has just started."""
        last = 0 if first else self._ticks
        counts = read_counts(self._task, count).astype(np.int64)
        ticks = last + np.mod(np.diff(counts, prepend=last), 2**32).cumsum()  # it wraps
        self._ticks = int(ticks.max(initial=last))
        return np.asarray(ticks / TIMEBASE_HZ)
