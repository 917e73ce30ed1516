"""The one error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager

from labgi_drivers.errors import DeviceError
from labgi_models.errors import ModelError


class LabgiError(Exception):
    """An expected failure. The message names the cause and the cure."""


@contextmanager
def translated() -> Iterator[None]:
    """Raise the expected failures of devices, models and the file system as `LabgiError`."""
    try:
        yield
    except (DeviceError, ModelError) as error:
        raise LabgiError(str(error)) from error
    except OSError as error:
        raise LabgiError(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from error
