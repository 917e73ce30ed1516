"""A rig as a source of shots: the life of a run, from opening the devices to releasing them."""

import atexit
import logging
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.cycles import Cycles, prepare_cycles
from labgi.acquisition.open_rig import OpenRig
from labgi.acquisition.ring import SMALLEST_RING, Ring
from labgi.acquisition.sequencer import Probe, Sequencer
from labgi.acquisition.shot_writer import ShotWriter
from labgi.acquisition.streaming import stream
from labgi.acquisition.wiring import Master, check_roles
from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError, translated, whole_number
from labgi.data.runs import FinishReason, RunState, SourceInfo, Status
from labgi.data.shots import Shots
from labgi.data.stacks import Stack
from labgi.rig import Rig
from labgi.rig.roles import channel_name
from labgi.rig.tables import Patterns
from labgi_drivers.channels import BUCKET, FRAME, PATTERN, Channel
from labgi_drivers.protocols import (
    CameraInfo,
    DetectorInfo,
    Device,
    ExternalModulatorInfo,
    ModulatorInfo,
    SequenceModulatorInfo,
)
from labgi_models.optics.patterns import PatternSequence

_log = logging.getLogger(__name__)
_LARGEST_RING = 2**18  # shots; the last image of a run takes them all, and must not take for ever


class SimulatedBench(Protocol):
    """The optical model that a rig's simulated devices share."""

    def reset(self) -> None:
        """Return to the first shot, with no device open."""

    def announce(self, trigger: int) -> None:
        """Give the next pulse its number in the run."""

    def truth(self, trigger: int) -> NDArray[np.float32]:
        """The object (H, W) at that trigger, or (3, H, W) where a detector sees colours."""


@runtime_checkable
class BenchDevice(Protocol):
    """A device that takes its light from a `SimulatedBench`. The first of a rig's makes it for them all."""

    def new_bench(self, rig: Rig, sequence: PatternSequence | None) -> SimulatedBench: ...

    def connect(self, bench: Any, role: str) -> None: ...


class Acquisition:
    """A real or simulated bench that can be started, watched and stopped, any number of times.

    As a context manager it runs from the start of the block to its end. For a fixed number of shots,
    `labgi.acquire` and `labgi.record` are simpler.

    Args:
        rig: From `labgi.load_rig`.
        devices: Unopened devices that add to the rig's or replace them, by the name of their table.

    Attributes:
        calibration: Regions, dark frames and the like. It can be replaced during a run, as can `stepping`.
        sequence: What the SLM shows, or None.
        bench: The simulator's optical model, or None. Its `settings` and `faults` can be replaced too.
    """

    def __init__(self, rig: Rig, devices: Mapping[str, Device] | None = None) -> None:
        self.rig = rig
        self.sequence = None if rig.patterns is None else _sequence(rig.patterns)
        self.stepping = rig.stepping
        regions = rig.regions
        self.calibration = Calibration(
            region=regions.reference, bucket_region=regions.bucket, binning=regions.binning
        )
        self.bench: SimulatedBench | None = None
        self._given = dict(devices or {})
        check_roles(rig.kind, {*rig.devices, *self._given}, bool(regions.bucket and regions.reference))
        self.create_devices()  # and so the simulated bench, which can be set before the first run
        self._writer: ShotWriter | None = None
        self._info: SourceInfo | None = None
        self._ring: Ring | None = None
        self._sequencer: Sequencer | None = None
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._error: str | None = None

    @property
    def info(self) -> SourceInfo:
        """The latest run's channels, rate and settings, as its devices read them back."""
        if self._info is None:
            raise LabgiError("The rig has not run yet. Start it first.")
        return self._info

    @property
    def ring(self) -> Ring:
        """The latest run's newest raw shots. They stay readable after it ends."""
        if self._ring is None:
            raise LabgiError("The rig has not run yet. Start it first.")
        return self._ring

    @property
    def status(self) -> Status:
        """The latest run's state, its counts of shots taken and lost, and why it failed if it did."""
        return Status() if self._writer is None else self._writer.status

    def create_devices(self) -> dict[str, Device]:
        """New, unopened devices, by the name of their table."""
        devices: dict[str, Device] = {}
        for role, choice in self.rig.devices.items():
            if role not in self._given:
                devices[role] = device = choice.driver.create(choice.settings)
                if isinstance(device, BenchDevice):
                    self.bench = self.bench or device.new_bench(self.rig, self.sequence)
                    device.connect(self.bench, role)
        return devices | self._given

    def start(self, shots: int | None = None) -> None:
        """Open the devices and begin a run of that many shots, or without end. Returns once it has begun."""
        shots = None if shots is None else whole_number("The number of shots", shots, least=1)
        with self._starting:
            if not self.wait(0):
                raise LabgiError("The rig is already running. Stop it first.")
            writer = ShotWriter(shots, self.bench.announce if self.bench else lambda _: None)
            opened = threading.Event()
            self._writer, self._error, self._sequencer = writer, None, None
            thread = threading.Thread(target=self._run, args=(writer, opened), name="labgi run", daemon=True)
            atexit.register(self.stop)
            thread.start()
            self._thread = thread
        try:
            while not opened.wait(0.1):  # in slices, since Ctrl-C cannot interrupt a wait on Windows
                pass
        except KeyboardInterrupt:
            self.stop()
            raise
        if writer.ring is None:
            raise LabgiError(writer.status.message)

    def stop(self, error: str | None = None) -> None:
        """End the run, as a failure if there is an `error`, and wait until the devices are released."""
        if self._writer is not None and not self.wait(0):
            self._error = self._error or error
            self._writer.halt.set()
            while not self.wait(0.1):  # the run's thread has a time limit on each of its own waits
                pass

    def wait(self, timeout_s: float) -> bool:
        """Wait up to that many seconds for the run to end, and say whether it has. `status` says how."""
        if (thread := self._thread) is not None:
            thread.join(timeout_s)
        return thread is None or not thread.is_alive()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def measurement(self, shots: Shots) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """The patterns (N, H, W) and buckets (N,) of raw shots, with the regions and calibrations applied."""
        return self.calibration.measurement(shots, self.sequence.intensity if self.sequence else None)

    def truth(self, trigger: int) -> NDArray[np.float32] | None:
        """The simulated object at that trigger, (H, W) or (3, H, W), or else None. For scoring only."""
        return None if self.bench is None else self.calibration.cropped(self.bench.truth(trigger))

    def probe(self, levels: NDArray[np.uint8], settle_ms: NDArray[np.float64]) -> Shots:
        """Interrupt the SLM's sequence with test patterns (N, h, w). Their shots stay out of the ring."""
        probe = Probe(levels, settle_ms)
        if self._sequencer is None or self.sequence is None:
            raise LabgiError("This needs a running rig that shows patterns on an SLM, one at a time.")
        self._sequencer.probes.put(probe)
        while not probe.answer.done():
            if self.wait(0.02) and not probe.answer.done():
                raise LabgiError(self.status.message or "The run ended before the measurement did.")
        return probe.answer.result()

    def _run(self, writer: ShotWriter, opened: threading.Event) -> None:
        devices, message = None, ""
        try:
            with translated():
                if self.bench is not None:
                    self.bench.reset()
                devices = OpenRig(self.create_devices(), self.rig.timing)
                devices.open()
                cycles = _prepare_modulator(devices, self.sequence)
                self._declare(devices, writer)
                opened.set()
                if self._sequencer is not None:
                    self._sequencer.run()
                else:
                    stream(devices, writer, cycles)
        except LabgiError as error:
            message = str(error)
        except Exception as error:
            _log.exception("The run failed")
            message = f"The run failed unexpectedly: {error!r}. The log has the details."
        writer.status = replace(writer.status, state=RunState.STOPPING)
        if devices is not None and (stuck := devices.close()):
            message += f" The driver of [{stuck[0]}] is stuck. Replug the device, or restart the program."
        message = (self._error or message).strip()
        reason = FinishReason.COMPLETED if writer.complete else FinishReason.STOPPED
        writer.status = replace(
            writer.status,
            state=RunState.FINISHED,
            reason=FinishReason.FAILED if message else reason,
            message=message,
        )
        if writer.ring is not None:
            writer.ring.close()
        atexit.unregister(self.stop)
        opened.set()

    def _declare(self, devices: OpenRig, writer: ShotWriter) -> None:
        channels = dict(devices.channels)
        if self.sequence is not None:
            channels[PATTERN] = Channel((), "int64")
        if devices.master is Master.SEQUENCER:
            self._sequencer = Sequencer(
                devices, writer, self.sequence, lambda: (self.calibration, self.stepping)
            )
            channels |= self._sequencer.channels()
        info = _describe(self.rig, self.sequence, devices, channels, writer.started_unix_s)
        room = self.rig.timing.ring_mb * 2**20 // info.shot_bytes
        ring = Ring(channels, int(np.clip(room, SMALLEST_RING, _LARGEST_RING)))
        if self.rig.kind == "ghost":
            self.measurement(ring.newest(0))  # refuses regions that do not fit, before any shot is taken
        self._info, self._ring, writer.ring = info, ring, ring
        writer.status = replace(writer.status, state=RunState.RUNNING)


def _sequence(patterns: Patterns) -> PatternSequence:
    if patterns.file is None:
        return patterns.sequence()
    from labgi.files.importing import read_patterns  # slow to import, and rarely needed

    return patterns.sequence(read_patterns(patterns.file))


def _prepare_modulator(devices: OpenRig, sequence: PatternSequence | None) -> Cycles | None:
    """Check that it can show the sequence, and load it. Gives the cycles of one that runs by itself."""
    if sequence is None:
        if devices.has(SequenceModulatorInfo) or devices.has(ExternalModulatorInfo):
            raise LabgiError("This [slm] only plays patterns, and cannot step a phase. Use a [piezo].")
        return None
    if devices.has(ExternalModulatorInfo):
        return prepare_cycles(devices, sequence, _period(sequence, devices.info(ExternalModulatorInfo).name))
    info = devices.info(ModulatorInfo)
    if sequence.shape[0] > info.shape[0] or sequence.shape[1] > info.shape[1]:
        raise LabgiError(
            f"Patterns of {sequence.shape} cells do not fit on the SLM, which has room for {info.shape}. "
            "Choose smaller patterns or smaller macro-pixels."
        )
    if isinstance(info, SequenceModulatorInfo):
        if (period := _period(sequence, info.name)) > info.capacity:
            raise LabgiError(
                f"{info.name} holds at most {info.capacity:,} patterns, and these are {period:,}. Shorten "
                "them with set_size in [patterns]."
            )
        levels = Stack((period, *sequence.shape), np.uint8, lambda *span: sequence.levels(range(*span)))
        devices.thread(ModulatorInfo).call(lambda dmd: dmd.load(levels), devices.limits.start_timeout_s)
    return None


def _period(sequence: PatternSequence, modulator: str) -> int:
    if sequence.period is None:
        raise LabgiError(
            f"{modulator} repeats one set of patterns. In [patterns], choose a basis or a file, or give "
            "random patterns a set_size and set_repeats = 0."
        )
    return sequence.period


def _describe(
    rig: Rig,
    sequence: PatternSequence | None,
    devices: OpenRig,
    channels: Mapping[str, Channel],
    started_unix_s: float,
) -> SourceInfo:
    tables = rig.tables()
    if sequence is not None:
        tables["patterns"]["shape"] = list(sequence.shape)  # a file brings its own
    cameras = {role: info for role, info in devices.infos.items() if isinstance(info, CameraInfo)}
    read_back = {role: {"name": info.name, **info.settings} for role, info in devices.infos.items()}
    if "slm" in read_back:  # one that its own software runs has no such wait
        read_back["slm"]["settle_ms"] = getattr(devices.infos["slm"], "settle_ms", 0.0)
    detector = devices.infos.get("bucket")
    return SourceInfo(
        name=rig.name,
        kind=rig.kind,
        simulated=rig.simulated,
        rate_hz=devices.timing.rate_hz,
        exposure_us=devices.timing.exposure_us,
        channels=channels,
        bit_depths={channel_name(role, FRAME): info.bit_depth for role, info in cameras.items()},
        bucket_limits=detector.limits if isinstance(detector, DetectorInfo) else None,
        bucket_unit=channels[BUCKET].unit if BUCKET in channels else "counts",
        patterns=tables.get("patterns"),
        settings={
            "rig": tables,
            "master": devices.master.value,
            "devices": read_back,
        },
        started_unix_s=started_unix_s,
    )
