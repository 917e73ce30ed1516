"""Reaching NI-DAQmx, on this computer or through NI's gRPC Device Server, and explaining its errors."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from labgi_drivers.errors import DataLostError, DeviceError

CALL_LIMIT_S = 5.0  # no call waits for data, so one that takes this long has lost its card or server

LOST_COUNT = {
    -200279: "its buffer overflowed. Lower sample_rate_hz, or close programs that load the computer",
    -200361: "the card's own memory overflowed. Lower sample_rate_hz, or give it a USB port of its own",
    -200284: "a read timed out. Check the trigger wire",
}
_GONE = "the card was removed or reset. Plug it in again, then start again"
CURES = {
    -200019: "triggers come faster than the card converts. Lower the rate, and check the trigger for ringing",
    -50103: (
        "another task holds it. Close NI MAX's test panels and other programs that use the card, and give "
        'each counter one use. On an M-series card, sampling = "counter" takes both counters, so beside a '
        '[clock] use sampling = "single"'
    ),
    -200220: "there is no such card. `labgi doctor` lists the cards",
    -200170: "the card has no such channel. `labgi doctor` lists its channels",
    -200077: "the card does not support one of the values. Check range_v, wiring and sampling",
    -200452: 'the card lacks this feature. Try sampling = "single", or trigger = "software"',
    -200303: "it needs an external clock. Check trigger_terminal",
    -89120: "a terminal's name is wrong. Write it like /Dev1/PFI0",
    -89136: "the card cannot connect those terminals. NI MAX lists its routes",
    -89137: "another task uses that route. Close it, or choose another terminal",
    **dict.fromkeys((-88709, -88710, -88708, -50405, -201003), _GONE),
}


@dataclass(frozen=True, slots=True)
class FoundCard:
    name: str
    model: str
    inputs: list[str]
    outputs: list[str]
    counters: list[str]


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Raise nidaqmx's errors as `DeviceError`, with a cure."""
    try:
        from nidaqmx import errors
    except ImportError as error:
        raise DeviceError(f"NI cards need one more package ({error}). Run `pip install nidaqmx`.") from error
    try:
        yield
    except errors.DaqError as error:
        code, words = int(error.error_code), " ".join(str(error).split())
        if code in LOST_COUNT:
            raise DataLostError(f"{what} lost count: {LOST_COUNT[code]} (NI-DAQmx {code}).") from error
        cure = f": {CURES[code]}" if code in CURES else ""
        raise DeviceError(f"{what} failed{cure}. NI-DAQmx says: {words}") from error
    except errors.RpcError as error:
        raise DeviceError(
            f"{what} got no answer from NI's gRPC Device Server ({error.description}). Check `server`, and "
            "that the server runs."
        ) from error
    except errors.Error as error:
        raise DeviceError(
            f"{what} needs the NI-DAQmx driver, which is not installed or does not run here. On Windows or "
            "Linux, install it with `python -m nidaqmx installdriver`."
        ) from error


@contextmanager
def connection(server: str | None) -> Iterator[Any]:
    """The `grpc_options` for nidaqmx: None for a card in this computer."""
    if server is None:
        yield None
        return
    try:
        import grpc
        import nidaqmx._grpc_interpreter
    except ImportError as error:
        raise DeviceError(f'`server` needs gRPC ({error}). Run `pip install "nidaqmx[grpc]"`.') from error

    class TimeLimit(grpc.UnaryUnaryClientInterceptor):  # type: ignore[misc]
        def intercept_unary_unary(self, proceed: Any, details: Any, request: Any) -> Any:
            return proceed(details._replace(timeout=CALL_LIMIT_S), request)

    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(server, options) as channel:
        yield nidaqmx.GrpcSessionOptions(grpc.intercept_channel(channel, TimeLimit()), "")


def new_task(options: Any, opened: ExitStack) -> Any:
    """A task that is cleared when `opened` closes."""
    import nidaqmx

    task = nidaqmx.Task(grpc_options=options)
    opened.callback(task.close)
    return task


def timing_device(name: str, options: Any) -> tuple[str, bool]:
    """The device that holds the counters and the timing of this channel, and whether it is a cDAQ chassis."""
    from nidaqmx.constants import ProductCategory
    from nidaqmx.system import Device

    device = Device(name.strip("/").split("/")[0], grpc_options=options)
    if device.product_category == ProductCategory.C_SERIES_MODULE:
        return device.compact_daq_chassis_device.name, True
    return device.name, device.product_category == ProductCategory.COMPACT_DAQ_CHASSIS


def counter_beside(counter: str, channel: str, options: Any) -> tuple[str, str]:
    """A counter's full name and its output inside the card. A bare name is on that channel's card."""
    device, chassis = timing_device(counter if "/" in counter else channel, options)
    short = counter.split("/")[-1].lstrip("_")
    full = counter if "/" in counter else f"{device}/{'_' * chassis}{short}"
    return full, f"/{device}/{short.title()}InternalOutput"


def stop_early(task: Any) -> None:
    """Stop a finite task without the warning that it had more to do."""
    from nidaqmx.errors import DaqWarning

    warnings.filterwarnings("ignore", r"(?s).*\b200010\b", DaqWarning)
    task.stop()


def list_cards(server: str | None = None) -> list[FoundCard]:
    with explained("Listing the cards"), connection(server) as options:
        from nidaqmx.system import System

        return [
            FoundCard(
                card.name,
                card.product_type,
                card.ai_physical_chans.channel_names,
                card.ao_physical_chans.channel_names,
                card.co_physical_chans.channel_names,
            )
            for card in (System.local() if options is None else System.remote(options)).devices
        ]
