"""An analog output, for the amplifier of a phase-stepping piezo."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

from labgi_drivers.errors import DeviceError, release
from labgi_drivers.keys import Key
from labgi_drivers.nidaq.session import CALL_LIMIT_S, connection, explained, new_task
from labgi_drivers.protocols import OutputInfo, Timing


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputSettings:
    channel: Annotated[str, Key("The card's analog output")] = "Dev1/ao0"
    limits_v: Annotated[
        tuple[float, float], Key("The lowest and the highest that the amplifier may be given")
    ] = (0.0, 5.0)
    server: Annotated[
        str | None, Key("The host:port of NI's gRPC Device Server, for a card in another computer", rare=True)
    ] = None

    def __post_init__(self) -> None:
        if not self.limits_v[0] < self.limits_v[1]:
            raise ValueError("limits_v must be the lowest voltage, then a higher one")


class NiOutput:
    def __init__(self, settings: OutputSettings) -> None:
        self._settings = settings
        self._name = f"The output {settings.channel}"
        self._opened = ExitStack()

    def open(self, timing: Timing) -> OutputInfo:
        channel, (low, high) = self._settings.channel, self._settings.limits_v
        with explained(self._name):
            self._task = new_task(self._opened.enter_context(connection(self._settings.server)), self._opened)
            self._task.ao_channels.add_ao_voltage_chan(channel, min_val=low, max_val=high)
            from nidaqmx.stream_writers import AnalogSingleChannelWriter

            self._writer = AnalogSingleChannelWriter(self._task.out_stream)
            self._writer.verify_array_shape = False
            self._task.start()
        # A card holds its last voltage after the task has gone, which would leave the piezo strained.
        self._opened.callback(self.write, min(max(0.0, low), high))
        return OutputInfo(name=channel, settings={"limits_v": [low, high]}, limits_v=(low, high))

    def write(self, volts: float) -> None:
        low, high = self._settings.limits_v
        if not low <= volts <= high:
            raise DeviceError(
                f"{self._name} is limited to {low:g} to {high:g} V, so it was not set to {volts:g} V. Use "
                "smaller steps, or widen limits_v if the piezo allows it."
            )
        with explained(self._name):
            self._writer.write_one_sample(float(volts), CALL_LIMIT_S)

    def close(self) -> None:
        release(self._opened)
