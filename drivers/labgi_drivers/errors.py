"""The errors that devices raise."""


class DeviceError(Exception):
    """A device failed. The message names the device, the cause and the cure."""
