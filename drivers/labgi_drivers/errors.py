"""The failures of a device."""


class DeviceError(Exception):
    """A device failed or refused a setting. The message names the cause and the cure."""


class DataLostError(DeviceError):
    """The device lost count, as after a buffer overflow. It works again after `stop` and `start`."""
