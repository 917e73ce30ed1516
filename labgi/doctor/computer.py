"""What this computer has: the compute device, cameras, cards, screens, and other packages' drivers."""

import platform
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from labgi.data.errors import LabgiError
from labgi.doctor.finding import Finding, Verdict
from labgi.rig.drivers import drivers_named, outside_drivers
from labgi_drivers.dmd.vialux import installed_versions
from labgi_drivers.errors import DeviceError
from labgi_drivers.genicam.producers import find_producers, library_errors, list_cameras
from labgi_drivers.micro_manager import find_adapters
from labgi_drivers.nidaq.session import list_cards
from labgi_drivers.serial_detector import usb_ports
from labgi_drivers.slm.holoeye import find_sdk
from labgi_drivers.slm.hosted import list_screens

T = TypeVar("T")


def require_torch() -> None:
    """Call it first: nearly everything else imports torch, and would fail with a traceback."""
    try:
        import torch  # noqa: F401
    except (ImportError, OSError) as error:
        raise LabgiError(
            f"torch does not load ({error}). Reinstall it. On Windows, error 1114 or 126 usually means that "
            "Microsoft's Visual C++ runtime is missing."
        ) from error


def compute() -> Iterator[Finding]:
    import torch

    system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield Finding("ok", "labgi", f"{version('labgi')}, {system}")
    name = f"torch {torch.__version__}"
    if torch.cuda.is_available():
        try:
            torch.ones(1, device="cuda").add_(1).item()
        except RuntimeError as error:
            cure = "Install a build of torch for this card's generation, from pytorch.org/get-started."
            yield Finding(
                "fault", "compute", f"{name} sees a GPU, but cannot compute on it ({error}). {cure}"
            )
        else:
            yield Finding("ok", "compute", f"{name} on {torch.cuda.get_device_name()}")
    elif not (card := _nvidia_card()):
        yield Finding("ok", "compute", f"{name} on the CPU; no NVIDIA card was found")
    elif torch.version.cuda is None:
        cure = "Run `pip uninstall torch`, then install a CUDA build from pytorch.org/get-started."
        yield Finding("warning", "compute", f"The {card} is idle, since {name} is built for the CPU. {cure}")
    else:
        cure = f"Update NVIDIA's driver for CUDA {torch.version.cuda}, and check CUDA_VISIBLE_DEVICES."
        yield Finding("warning", "compute", f"{name} cannot use the {card}. {cure}")


def cameras(named: Iterable[Path | None]) -> Iterator[Finding]:
    """Those of each named producer, where None stands for all that are installed."""
    producers: list[Path] = []
    try:
        library_errors()
        for each in named:
            producers += find_producers(each)
    except DeviceError as error:
        yield Finding("absent", "cameras", str(error))
    for producer in dict.fromkeys(producers):
        try:
            found = list_cameras(producer)
        except DeviceError as error:
            yield Finding("warning", "producer", str(error))
            continue
        yield Finding("ok", "producer", f"{producer}{'' if found else ', with no camera'}")
        for camera in found:
            yield Finding("ok", "camera", f'{camera.model}, serial = "{camera.serial}"')


def cards(servers: Iterable[str | None]) -> Iterator[Finding]:
    """Those of each gRPC server, where None stands for this computer."""
    for server in servers:
        yield from _listed(
            "card",
            partial(list_cards, server),
            lambda card: (
                f"{card.name}, {card.model}: "
                + ", ".join(_span(names) for names in (card.inputs, card.outputs, card.counters) if names)
            ),
            "NI-DAQmx finds no card. Check its cable, and that NI MAX shows it.",
        )


def screens() -> Iterator[Finding]:
    yield from _listed("screen", list_screens, str, "There is no screen.")
    yield from _listed("HOLOEYE SDK", lambda: [find_sdk()], lambda sdk: f"version {sdk[1]} in {sdk[0]}", "")


def added_drivers() -> Iterator[Finding]:
    """The drivers that come with a package of their own: labgi's extras, and those of other packages."""
    yield from _listed("Micro-Manager", lambda: [find_adapters()], lambda folder: f"adapters in {folder}", "")
    yield from _listed("ViALUX", installed_versions, lambda each: f'version = "{each}"', "")
    yield from _listed(
        "serial port",
        lambda: list(usb_ports().items()),
        lambda port: f'{port[1]}, port = "{port[0]}"',
        "There is none on USB. For a serial detector, plug its board in.",
    )
    for name, entry in outside_drivers().items():
        try:
            kinds = ", ".join(driver.kind for driver in drivers_named(name))
        except LabgiError as error:
            yield Finding("warning", "driver", str(error))
        else:
            yield Finding("ok", "driver", f'driver = "{name}": {kinds}, from {entry.module}')


def _listed(
    topic: str, find: Callable[[], list[T]], describe: Callable[[T], str], none: str
) -> list[Finding]:
    lines: list[tuple[Verdict, str]]
    try:
        lines = [("ok", describe(each)) for each in find()] or [("absent", none)]
    except DeviceError as error:
        lines = [("absent", str(error))]
    return [Finding(verdict, topic, text) for verdict, text in lines]


def _span(names: list[str]) -> str:
    return " to ".join(dict.fromkeys(name.split("/")[-1] for name in (names[0], names[-1])))


def _nvidia_card() -> str:
    """Asked of the driver's own tool, since a CPU build of torch cannot tell."""
    if tool := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.SubprocessError):
            query = [tool, "--query-gpu=name", "--format=csv,noheader"]
            return subprocess.check_output(query, text=True, timeout=10).strip().partition("\n")[0]
    return ""
