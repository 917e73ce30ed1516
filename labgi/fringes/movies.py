"""Maps (state, row, column) that come one at a time, in a memory that does not grow with their number."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from labgi.data.errors import LabgiError
from labgi_models.fringe.unwrapping import Map

HELD_BYTES = 32 * 2**20  # a longer movie is kept in a temporary file


class Movie:
    """Holds the float32 maps that it is given. Its file, if it needs one, goes when it does."""

    def __init__(self, maps: Iterable[Map]) -> None:
        self._file = tempfile.SpooledTemporaryFile(HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.shape: tuple[int, ...] = (0,)
        for each in maps:
            try:
                self._file.write(np.ascontiguousarray(each, np.float32).data)
                self._file.flush()
            except OSError as error:
                raise LabgiError(
                    f"The series does not fit in {tempfile.gettempdir()} ({error.strerror}). Free some "
                    "space, or set TMPDIR to a folder on a larger disk."
                ) from error
            self.shape = (len(self) + 1, *each.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, number: int) -> Map:
        values = np.empty(self.shape[1:], np.float32)
        with self._lock:
            self._file.seek(range(len(self))[number] * values.nbytes)
            self._file.readinto(values.data)
        return values

    def __iter__(self) -> Iterator[Map]:
        return map(self.__getitem__, range(len(self)))

    def array(self) -> Map:
        """All of it. A long one is mapped from the file, and read only where it is used."""
        if 4 * np.prod(self.shape) <= HELD_BYTES:
            return np.stack(list(self))
        with self._lock:
            return np.memmap(self._file, np.float32, "c", shape=self.shape)
