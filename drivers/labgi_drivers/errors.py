"""The failures of a device, and how it is released after one."""

import logging
from contextlib import ExitStack

_log = logging.getLogger(__name__)


class DeviceError(Exception):
    """A device failed or refused a setting. The message names the cause and the cure."""


class DataLostError(DeviceError):
    """The device lost count, as after a buffer overflow. It works again after `stop` and `start`."""


def release(steps: ExitStack) -> None:
    """Run every step, newest first. After an unplugging some fail, and the others still have to run."""
    try:
        steps.close()
    except Exception:
        _log.warning("A device did not close cleanly.", exc_info=True)
