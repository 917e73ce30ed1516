"""Slow work, off the interface thread."""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from PyQt6.QtCore import QObject, Qt, pyqtSignal

from labgi.data.errors import translated
from labgi_models.compute import spare_a_core

T = TypeVar("T")


@dataclass(slots=True)
class _Task:
    work: Callable[[], Any]
    done: Callable[[Any], object] | None
    failed: Callable[[Exception], object]
    key: Hashable
    outdated: bool = False


class Tasks(QObject):
    """Runs `work` on a thread, then `done(result)` or `failed(error)` on the interface thread.

    Tasks that share a `key` run one at a time, and only the newest counts: older ones are skipped, or their
    results dropped. Give no key to work that must happen, such as saving a file.
    """

    _finished = pyqtSignal(object, object, object)

    def __init__(self, report: Callable[[Exception], object], parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.acquiring = False
        self._report = report
        self._threads = ThreadPoolExecutor(8, thread_name_prefix="task")
        self._running: dict[Hashable, _Task] = {}
        self._waiting: dict[Hashable, _Task] = {}
        self._closed = False
        self._finished.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def run(
        self,
        work: Callable[[], T],
        done: Callable[[T], object] | None = None,
        *,
        failed: Callable[[Exception], object] | None = None,
        key: Hashable | None = None,
    ) -> None:
        """Without `failed`, an error is shown in the window and logged."""
        if self._closed:
            return
        task = _Task(work, done, failed or self._report, object() if key is None else key)
        if task.key in self._running:
            self._running[task.key].outdated = True
            self._waiting[task.key] = task
        else:
            self._begin(task)

    def busy(self, key: Hashable | None = None) -> bool:
        """Whether the task with this key, or with no key given any task, has yet to deliver."""
        return bool(self._running) if key is None else key in self._running

    def cancel(self, key: Hashable) -> None:
        """Drop the result of the task with this key."""
        self._waiting.pop(key, None)
        if key in self._running:
            self._running[key].outdated = True

    def close(self) -> None:
        """Wait for the work that has begun, and deliver nothing more."""
        self._closed = True
        self._threads.shutdown()

    def _begin(self, task: _Task) -> None:
        self._running[task.key] = task
        self._threads.submit(self._work, task)

    def _work(self, task: _Task) -> None:
        try:
            spare_a_core(self.acquiring)
            with translated():
                result = task.work()
        except Exception as error:
            self._finished.emit(task, None, error)
        else:
            self._finished.emit(task, result, None)

    def _deliver(self, task: _Task, result: object, error: Exception | None) -> None:
        del self._running[task.key]
        if self._closed:
            return
        if task.key in self._waiting:
            self._begin(self._waiting.pop(task.key))
        if task.outdated:
            return
        if error is not None:
            task.failed(error)
        elif task.done is not None:
            task.done(result)
