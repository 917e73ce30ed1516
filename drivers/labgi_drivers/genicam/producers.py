"""Finding GenTL producers, and the cameras that they offer."""

import os
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from labgi_drivers.errors import DeviceError

SEARCH_PATH = "GENICAM_GENTL64_PATH"

# A second Harvester on a producer sees no camera, and `update` destroys the open ones: so each producer has
# one, which lasts while any of its cameras is in use.
_lock = threading.RLock()
_harvesters: dict[Path, Any] = {}
_users: Counter[Path] = Counter()
_buffers: dict["FoundCamera", list[bytes]] = {}


@dataclass(frozen=True, slots=True)
class FoundCamera:
    serial: str
    model: str
    producer: Path


def library_errors(*others: type[Exception]) -> tuple[type[Exception], ...]:
    """What the GenICam libraries raise, and `others`."""
    try:
        import harvesters.core  # noqa: F401
        from genicam import genapi, gentl
    except ImportError as error:
        raise DeviceError(
            f"GenICam cameras need two more packages ({error}). Run `pip install harvesters genicam`."
        ) from error
    return gentl.GenericException, genapi.GenericException, *others


def find_producers(named: Path | None = None) -> list[Path]:
    """The named producer, or those that camera makers' installers have put on the search path."""
    if named is not None:
        if not named.is_file():
            raise DeviceError(f"There is no GenTL producer at {named}. Give the path of a .cti file.")
        return [named.resolve()]
    folders = [Path(folder) for folder in os.environ.get(SEARCH_PATH, "").split(os.pathsep) if folder]
    found = [file.resolve() for folder in folders for file in sorted(folder.glob("*.cti"))]
    if not found:
        looked = f"has no .cti file in {', '.join(map(str, folders))}" if folders else "is not set"
        raise DeviceError(
            f"No GenTL producer was found: {SEARCH_PATH} {looked}. Install the camera maker's software with "
            "its GenTL producer and open a new terminal, or set `producer` in the rig to a .cti file."
        )
    return list(dict.fromkeys(found))


def list_cameras(producer: Path) -> list[FoundCamera]:
    with _harvester(producer) as harvester:
        return _cameras(harvester, producer)


@contextmanager
def acquirer(serial: str | None, producer: Path | None) -> Iterator[tuple[Any, FoundCamera]]:
    """Open one camera, as a harvesters ImageAcquirer."""
    library_errors()
    with ExitStack() as opened:
        with _lock:
            harvester, index, camera = _choose(serial, find_producers(producer), opened)
            device = _create(harvester, index, camera)
        opened.callback(_destroy, harvester, device)
        device._create_raw_buffers = partial(_same_buffers, _buffers.setdefault(camera, []))
        yield device, camera


def _same_buffers(kept: list[bytes], count: int, size: int) -> list[bytes]:
    """A camera keeps its buffers between runs. New ones at every start piled up 1 GB in malloc's heaps."""
    if kept and len(kept[0]) != size:
        kept.clear()
    kept += [bytes(size) for _ in range(count - len(kept))]
    return kept[:count]


def _choose(serial: str | None, producers: list[Path], opened: ExitStack) -> tuple[Any, int, FoundCamera]:
    seen: dict[str, tuple[Any, int, FoundCamera]] = {}
    failures = []
    with ExitStack() as searched:
        for producer in producers:
            try:
                harvester = searched.enter_context(_harvester(producer))
            except DeviceError as error:  # another maker's broken producer must not hide this camera
                failures.append(str(error))
                continue
            for index, camera in enumerate(_cameras(harvester, producer)):
                seen.setdefault(camera.serial, (harvester, index, camera))
            if serial in seen:
                break
        if serial is None and len(seen) == 1:
            (serial,) = seen
        if serial in seen:
            opened.enter_context(_harvester(seen[serial][2].producer))
            return seen[serial]
    if seen:
        problem = "There are several cameras" if serial is None else f"No camera has the serial {serial!r}"
        choices = ", ".join(f"{camera.serial!r} ({camera.model})" for _, _, camera in seen.values())
        failures.insert(0, f"{problem}. Set `serial` to one of {choices}.")
    elif len(failures) < len(producers):
        names = ", ".join(producer.name for producer in producers)
        failures.insert(0, f"{names} found no camera. Check its cable and power, and close other viewers.")
    raise DeviceError(" ".join(failures))


def _cameras(harvester: Any, producer: Path) -> list[FoundCamera]:
    properties = (info.property_dict for info in harvester.device_info_list)
    return [FoundCamera(p["serial_number"] or p["id_"], p["model"] or "camera", producer) for p in properties]


@contextmanager
def _harvester(producer: Path) -> Iterator[Any]:
    with _lock:
        if not _users[producer]:
            _harvesters[producer] = _load(producer)
        _users[producer] += 1
    try:
        yield _harvesters[producer]
    finally:
        with _lock:
            _users[producer] -= 1
            if not _users[producer]:
                _harvesters.pop(producer).reset()


def _load(producer: Path) -> Any:
    errors = library_errors(OSError)
    from harvesters.core import Harvester

    harvester = Harvester()
    try:
        harvester.add_file(str(producer), check_existence=True, check_validity=True)
        harvester.update()
    except errors as error:
        harvester.reset()
        raise DeviceError(
            f"The GenTL producer {producer} does not load ({error}). Reinstall its 64-bit version."
        ) from error
    return harvester


def _create(harvester: Any, index: int, camera: FoundCamera) -> Any:
    from genicam import gentl
    from harvesters.core import ParameterKey, ParameterSet

    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        return harvester.create(
            index, config=ParameterSet({ParameterKey.ENABLE_AUTO_CHUNK_DATA_UPDATE: False})
        )
    except (gentl.ResourceInUseException, gentl.AccessDeniedException) as error:
        raise DeviceError(
            f"{camera.model} {camera.serial} is in use. Close the program that has it open, and check that "
            "the rig does not name it twice."
        ) from error
    finally:
        # harvesters installs a handler that swallows Ctrl-C.
        if threading.current_thread() is threading.main_thread() and on_interrupt is not None:
            signal.signal(signal.SIGINT, on_interrupt)


def _destroy(harvester: Any, device: Any) -> None:
    with _lock:
        # Left on the list, an unplugged camera would fail again in `reset` and keep the producer open.
        with suppress(ValueError):  # at exit, harvesters' own clean-up may have come first
            harvester.image_acquirers.remove(device)
        device.__exit__(None, None, None)  # unlike `destroy`, this also drops the finalizer that holds it
