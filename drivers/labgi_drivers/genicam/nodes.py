"""A camera's features: finding them under their several names, setting them, and reading them back."""

import re
from typing import Any

from labgi_drivers.errors import DeviceError
from labgi_drivers.genicam.producers import library_errors


class Nodes:
    def __init__(self, node_map: Any, camera: str) -> None:
        from genicam import genapi

        self._map, self._genapi, self.camera = node_map, genapi, camera
        self._reported: dict[str, Any] = {}

    def find(self, *names: str) -> Any:
        """The first of these nodes that the camera offers in its present state, or None."""
        nodes = (self._map.get_node(name) for name in names if self._map.has_node(name))
        features = (node for node in nodes if not isinstance(node, self._genapi.ICategory))
        return next((node for node in features if self._genapi.is_available(node)), None)

    def get(self, *names: str) -> Any:
        """The value of the first of these nodes, or None. It joins the settings that are read back."""
        if (node := self.find(*names)) is None:
            return None
        self._reported[node.node.name] = node
        return self._value(node)

    def writable(self, name: str) -> bool:
        return (node := self.find(name)) is not None and bool(self._genapi.is_writable(node))

    def choices(self, name: str) -> tuple[str, ...]:
        return tuple(getattr(self.find(name), "symbolics", ()))

    def set(self, name: str, value: Any) -> None:
        """Set a node that must take this value. Floats may be rounded; nothing else may change."""
        node = self.find(name)
        if node is None or not hasattr(type(node), "value"):
            raise DeviceError(
                f"{self.camera} has no setting {name}. Take it out of the rig, or check its name."
            )
        is_float = isinstance(node, self._genapi.IFloat)
        if type(value) is int:  # some makers offer binning as a choice of X1, X2 and so on
            value = next(
                (each for each in self.choices(name) if re.sub(r"\D", "", each) == str(value)), value
            )
        try:
            if self.get(name) == value:  # some nodes are fixed at the right value, and cannot be written
                return
            node.value = float(value) if is_float and isinstance(value, int) else value
        except library_errors(TypeError, ValueError, OverflowError) as error:
            raise DeviceError(f"{self.camera} refuses {name} = {value!r}. {self._allowed(node)}") from error
        taken = self.get(name)
        if not is_float and taken not in (None, value):
            raise DeviceError(f"{self.camera} changed {name} from {value!r} to {taken!r}. Ask for that.")

    def prefer(self, name: str, value: Any) -> None:
        """Set a node if this camera has it, and lets it take this value."""
        if not self.writable(name):
            self.get(name)
        elif not isinstance(value, str) or value in self.choices(name):
            self.set(name, value)

    def read_back(self) -> dict[str, Any]:
        """The present value of every node that was set or read."""
        values = {name: self._value(node) for name, node in self._reported.items()}
        return {name: value for name, value in values.items() if value is not None}

    def _value(self, node: Any) -> Any:
        try:
            return node.value if self._genapi.is_readable(node) else None
        except self._genapi.PropertyException:  # it was left at a value that is none of its choices
            return None

    def _allowed(self, node: Any) -> str:
        if not self._genapi.is_writable(node):
            return "It cannot be changed with the camera's other settings as they are."
        if isinstance(node, self._genapi.IEnumeration):
            return f"Choose from {', '.join(node.symbolics)}."
        if isinstance(node, self._genapi.IInteger):
            return f"Choose a whole number from {node.min} to {node.max}, in steps of {node.inc}."
        if isinstance(node, self._genapi.IFloat):
            return f"Choose from {node.min:g} to {node.max:g}."
        return f"Give a value like {node.value!r}."
