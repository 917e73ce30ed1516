"""The one error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

from labgi_drivers.errors import DeviceError
from labgi_models.errors import ModelError


class LabgiError(Exception):
    """An expected failure. The message names the cause and the cure."""


def whole_number(what: str, value: object, least: int | None = None) -> int:
    """Any kind of integer, NumPy's included, as Python's own. `what` begins the message for anything else."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or (least is not None and int(value) < least)
    ):
        bound = "" if least is None else f" of at least {least}"
        raise LabgiError(f"{what} must be a whole number{bound}, not {value!r}.")
    return int(value)


@contextmanager
def translated() -> Iterator[None]:
    """Raise the expected failures of devices, models and the file system as `LabgiError`."""
    try:
        yield
    except (DeviceError, ModelError) as error:
        raise LabgiError(str(error)) from error
    except OSError as error:
        raise LabgiError(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from error
