"""NI's gRPC Device Server with one card, Dev1, for the real nidaqmx client to talk to on loopback.

Routing, reservation, rounding and overflow are as this file models them, not as a real card was seen to do.
"""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import grpc
import numpy as np
from nidaqmx._stubs import nidaqmx_pb2 as messages
from nidaqmx._stubs import nidaqmx_pb2_grpc as service
from nidaqmx.constants import AcquisitionType, ProductCategory, TaskMode

from support.wires import bucket_volts, speckle

TIMEBASE_HZ = 1e6  # coarse, so that rounding shows
INPUTS = ["Dev1/ai0", "Dev1/ai1", "Dev1/ai2", "Dev1/ai3"]
# Of each family of cards. A cDAQ module has its chassis's counters and timing.
COUNTERS = {
    "X": [f"Dev1/ctr{n}" for n in range(4)],
    "M": ["Dev1/ctr0", "Dev1/ctr1"],
    "cDAQ": [f"cDAQ1/_ctr{n}" for n in range(4)],
}
OVERFLOW, TIMEOUT, BUSY, GONE = -200279, -200284, -50103, -88709


class DaqFault(Exception):
    pass


def rounded(rate_hz):
    return TIMEBASE_HZ / round(TIMEBASE_HZ / rate_hz)


class Task:
    def __init__(self):
        self.channels, self.samples = [], []
        self.resource = self.clock = self.trigger = self.terminal = self.listening = None
        self.finite = self.rate_hz = self.limit_v = self.buffer_size = self.fault = None
        self.retriggerable = self.committed = self.running = False
        self.counts = self.gate = self.high_s = None


class NiServer:
    """`volts(pulse)` gives ai0, with `ripple` added across each burst, and `others(pulse)` gives ai1 to ai3.

    `photons(pulse, seconds)` gives the pulses on PFI8 while a gate is open.
    """

    def __init__(self, wires, family="X"):
        self.family, self._timing = family, "cDAQ1" if family == "cDAQ" else "Dev1"
        self.others, self.photons = lambda pulse: (2.0, 0.0, 0.0), lambda pulse, seconds: 0
        self._gate_s = None
        self.wires, self.tasks, self.written = wires, {}, []
        self.volts = lambda pulse: bucket_volts(speckle(pulse))
        self.ripple = 0.0
        self.unplugged = self.hung = self.short_read = False
        self._names = count()
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._pool = ThreadPoolExecutor(2, "ni-server")
        self._server = grpc.server(self._pool)
        servicer = service.NiDAQmxServicer()
        for name in dir(self):
            if name[0].isupper():
                setattr(servicer, name, self._handler(name))
        service.add_NiDAQmxServicer_to_server(servicer, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        self._closing.set()
        self._server.stop(0).wait()
        self._pool.shutdown()

    def overflow(self):
        for task in list(self.tasks.values()):
            if task.resource == "ai" or task.counts:
                task.fault = OVERFLOW

    def _handler(self, name):
        def handle(request, context):
            if self.hung:
                self._closing.wait(10)
            task = self.tasks.get(request.task.name) if hasattr(request, "task") else None
            try:
                if self.unplugged and name not in ("CreateTask", "ClearTask", "GetTaskAttributeString"):
                    raise DaqFault(GONE)
                with self._lock:
                    answer = getattr(self, name)(request, task)
            except DaqFault as fault:
                context.set_trailing_metadata([("ni-error", str(fault.args[0]))])
                context.abort(grpc.StatusCode.UNKNOWN, f"NI-DAQmx error {fault.args[0]}")
            return getattr(messages, f"{name}Response")(**answer or {})

        return handle

    def _add(self, task, name, resource):
        if name.split("/")[0] not in ("Dev1", self._timing):
            raise DaqFault(-200220)
        if name not in [*INPUTS, "Dev1/ao0", *COUNTERS[self.family]]:
            raise DaqFault(-200170)
        task.channels.append(name)
        task.resource = resource

    def _reserve(self, task):
        for terminal in filter(None, (task.clock, task.trigger, task.terminal, task.gate, task.counts)):
            if not re.fullmatch(
                rf"/{self._timing}/(PFI\d+|Ctr[0-3]InternalOutput|ai/SampleClock|20MHzTimebase)", terminal
            ):
                raise DaqFault(-89120)
        others = (other for other in self.tasks.values() if other is not task)
        if any(
            self._needs(other) & self._needs(task) and (other.committed or other.running) for other in others
        ):
            raise DaqFault(BUSY)

    def _needs(self, task):
        paired = self.family == "M" and task.resource != "ai" and (task.finite or 0) > 1
        return {"ctr0", "ctr1"} if paired else {task.resource}

    def _sample(self, task, pulse, samples):
        with self._lock:
            ripple = self.ripple * np.linspace(-1, 1, samples) if samples > 1 else np.zeros(1)
            volts, inputs = self.volts(pulse), [INPUTS.index(name) for name in task.channels]
            for extra in ripple:
                scan = np.array([volts + extra, *self.others(pulse)])[inputs]
                task.samples.append(scan.clip(-task.limit_v, task.limit_v))
                self.wires.send(f"/{self._timing}/ai/SampleClock", pulse)
            if task.buffer_size and len(task.samples) > task.buffer_size:
                task.fault = OVERFLOW

    def _count(self, task, pulse):
        with self._lock:
            if task.gate:
                task.samples.append(self.photons(pulse, self._gate_s) if task.counts.endswith("PFI8") else 0)
            else:
                task.samples.append(round(pulse.time_s * 20e6) % 2**32)

    def _emit(self, task, pulse):
        self._gate_s = task.high_s
        self.wires.send(f"/{self._timing}/{task.resource.title()}InternalOutput", pulse)
        self.wires.send(task.terminal or f"/Dev1/PFI{12 + int(task.resource[-1])}", pulse)

    def _train(self, task, run):
        for number in count():
            due = run.began_s + number / task.rate_hz
            if run.stopped.wait(due - time.perf_counter()) or self.unplugged or self._closing.is_set():
                return
            with self._lock:
                if not run.stopped.is_set():
                    self._emit(task, self.wires.new_pulse(due))

    def _listen(self, task, terminal, listener):
        task.listening = (terminal, listener)
        self.wires.listeners[terminal].append(listener)

    def CreateTask(self, request, _):
        name = f"task{next(self._names)}"
        self.tasks[name] = Task()
        return {"task": {"name": name}, "new_session_initialized": True}

    def ClearTask(self, request, task):
        self.StopTask(request, task)
        del self.tasks[request.task.name]

    def GetTaskAttributeString(self, request, task):
        return {"value": request.task.name}

    def CreateAIVoltageChan(self, request, task):
        self._add(task, request.physical_channel, "ai")
        task.limit_v = next((v for v in (1, 5, 10) if v >= max(request.max_val, -request.min_val)), None)
        if task.limit_v is None:
            raise DaqFault(-200077)

    def CreateAOVoltageChan(self, request, task):
        self._add(task, request.physical_channel, "ao")

    def CreateCOPulseChanFreq(self, request, task):
        self._add(task, request.counter, request.counter[-4:])
        task.rate_hz = rounded(request.freq)

    def CreateCOPulseChanTime(self, request, task):
        self._add(task, request.counter, request.counter[-4:])
        task.high_s = request.high_time

    def CreateCICountEdgesChan(self, request, task):
        self._add(task, request.counter, request.counter[-4:])

    CreateCIPulseWidthChan = CreateCICountEdgesChan

    def CfgImplicitTiming(self, request, task):
        task.finite = request.sample_mode_raw == AcquisitionType.FINITE.value and request.samps_per_chan

    def CfgSampClkTiming(self, request, task):
        self.CfgImplicitTiming(request, task)
        task.clock, task.rate_hz = request.source, rounded(request.rate)

    def CfgDigEdgeStartTrig(self, request, task):
        task.trigger = request.trigger_source

    def SetTrigAttributeBool(self, request, task):
        if task.resource == "ai" and self.family == "M":
            raise DaqFault(-200452)
        task.retriggerable = request.value

    def SetBufferAttributeUInt32(self, request, task):
        task.buffer_size = request.value

    def SetChanAttributeString(self, request, task):
        names = {0x18E1: "terminal", 0x18C7: "counts", 0x143: "counts", 0x18AA: "gate"}
        setattr(task, names[request.attribute_raw], request.value)

    def GetChanAttributeString(self, request, task):
        return {"value": task.terminal or "/Dev1/PFI12"}

    def GetChanAttributeDouble(self, request, task):
        limit_v = task.limit_v or 0
        return {"value": {0x1178: task.rate_hz, 0x17DD: limit_v, 0x17DE: -limit_v}[request.attribute_raw]}

    def GetTimingAttributeDouble(self, request, task):
        return {"value": {0x1344: task.rate_hz, 0x22C8: 250e3 / len(task.channels)}[request.attribute_raw]}

    def TaskControl(self, request, task):
        if request.action_raw == TaskMode.TASK_COMMIT.value:
            self._reserve(task)
        task.committed = request.action_raw == TaskMode.TASK_COMMIT.value

    def StartTask(self, request, task):
        if task.running:
            raise DaqFault(-200479)
        self._reserve(task)
        run = SimpleNamespace(stopped=threading.Event(), began_s=time.perf_counter())
        task.running, task.samples, task.fault = run, [], None
        if task.resource == "ao":
            return
        if task.counts:
            self._listen(task, task.gate or task.clock, lambda pulse: self._count(task, pulse))
        elif task.trigger:

            def triggered(pulse):
                if task.resource == "ai":
                    self._sample(task, pulse, task.finite)
                else:
                    for _ in range(task.finite or 1):
                        self._emit(task, pulse)
                if not task.retriggerable:
                    self.wires.listeners[task.trigger].remove(triggered)
                    task.listening = None

            self._listen(task, task.trigger, triggered)
        elif task.clock:
            self._listen(task, task.clock, lambda pulse: self._sample(task, pulse, 1))
        elif task.resource == "ai":
            self._sample(task, self.wires.new_pulse(time.perf_counter()), task.finite)
        elif task.rate_hz:
            threading.Thread(target=self._train, args=(task, run), name="ni-server").start()
        else:
            self._emit(task, self.wires.new_pulse(time.perf_counter()))

    def StopTask(self, request, task):
        if task.running:
            task.running.stopped.set()
        if task.listening:
            self.wires.listeners[task.listening[0]].remove(task.listening[1])
        task.running = task.listening = None

    def WaitUntilTaskDone(self, request, task):
        pass

    def WriteAnalogScalarF64(self, request, task):
        self.written.append(request.value)

    def GetReadAttributeUInt32(self, request, task):
        if task.fault or not task.running:
            raise DaqFault(task.fault or -200983)
        return {"value": {0x1223: len(task.samples)}[request.attribute_raw]}

    def ReadAnalogF64(self, request, task):
        if task.fault:
            raise DaqFault(task.fault)
        given = min(request.num_samps_per_chan - self.short_read, len(task.samples))
        self.short_read = False
        samples, task.samples = np.array(task.samples[:given]), task.samples[given:]
        return {
            "read_array": samples.T.ravel().tolist(),
            "samps_per_chan_read": given,
            "status": TIMEOUT if given < request.num_samps_per_chan else 0,
        }

    def ReadCounterU32Ex(self, request, task):
        counts, task.samples = (
            task.samples[: request.num_samps_per_chan],
            task.samples[request.num_samps_per_chan :],
        )
        return {"read_array": counts, "samps_per_chan_read": len(counts)}

    def GetDeviceAttributeInt32(self, request, _):
        if request.device_name not in ("Dev1", self._timing):
            raise DaqFault(-200220)
        names = {"X": "X_SERIES_DAQ", "M": "M_SERIES_DAQ", "cDAQ": "C_SERIES_MODULE"}
        name = "COMPACT_DAQ_CHASSIS" if request.device_name == "cDAQ1" else names[self.family]
        return {"value_raw": ProductCategory[name].value}

    def GetSystemInfoAttributeUInt32(self, request, _):
        return {"value": 25}

    def GetSystemInfoAttributeString(self, request, _):
        return {"value": "Dev1"}

    def GetDeviceAttributeString(self, request, _):
        channels = {0x231E: ", ".join(INPUTS), 0x231F: "Dev1/ao0", 0x2325: ", ".join(COUNTERS[self.family])}
        return {"value": {0x631: "PCIe-6323", 0x29B7: "cDAQ1", **channels}[request.attribute_raw]}
