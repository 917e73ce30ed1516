"""The one thread that owns a device from open to close, and the time limit on everything asked of it."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import Device

D = TypeVar("D", bound=Device, covariant=True)
T = TypeVar("T")


class DeviceThread(Generic[D]):
    def __init__(self, role: str, device: D, timeout_s: float) -> None:
        self.role = role
        self._device = device
        self._timeout_s = timeout_s
        self._jobs: queue.SimpleQueue[tuple[Callable[[Any], Any], Future[Any]] | None] = queue.SimpleQueue()
        # A daemon, because a call that hangs inside a vendor's library must not keep the program alive.
        self._thread = threading.Thread(target=self._serve, name=f"labgi {role}", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[D], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future

    def result(self, future: Future[T], extra_s: float = 0.0) -> T:
        limit_s = self._timeout_s + extra_s
        try:
            future.exception(limit_s)
        except TimeoutError:
            raise DeviceError(
                f"The [{self.role}] device did not answer within {limit_s:.3g} s. "
                "Check its cable and power, then start again."
            ) from None
        return future.result()

    def call(self, job: Callable[[D], T], extra_s: float = 0.0) -> T:
        return self.result(self.submit(job), extra_s)

    def close(self) -> bool:
        """Close the device and end the thread. False if it is stuck; it then closes once it comes free."""
        self._jobs.put(None)
        self._thread.join(self._timeout_s)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while item := self._jobs.get():
            job, future = item
            try:
                future.set_result(job(self._device))
            except Exception as error:
                future.set_exception(error)
        self._device.close()
