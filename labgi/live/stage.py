"""A thread of the pipeline, which outlives the run so that a stopped run still answers to its settings."""

import logging
import threading
from collections.abc import Callable

from labgi.data.errors import LabgiError, translated

_log = logging.getLogger(__name__)


class Stage:
    """Calls `step` until closed. A step returns how long to rest; one that fails leaves its `problem`."""

    def __init__(self, name: str, step: Callable[[], float], failed: Callable[[str], object]) -> None:
        self.closing = threading.Event()
        # Only the thread holds its owner, so a closed pipeline frees its ring with no garbage collection.
        self._thread = threading.Thread(
            target=self._run, args=(step, failed), name=f"labgi {name}", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self.closing.set()
        self._thread.join()

    def _run(self, step: Callable[[], float], failed: Callable[[str], object]) -> None:
        rest_s, logged = 0.0, ""
        while not self.closing.wait(rest_s):
            try:
                with translated():
                    rest_s = step()
                continue
            except LabgiError as error:
                failed(str(error))
            except Exception as error:
                if repr(error) != logged:
                    logged = repr(error)
                    _log.exception("%s failed", self._thread.name)
                failed(f"Unexpected {type(error).__name__}: {error}. The log file has more.")
            rest_s = 0.1
