"""What a form needs to know of a key of a rig file, beyond its type."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Key:
    """Written beside the type, as in `baud: Annotated[int, Key("The speed of the line")] = 9600`.

    Attributes:
        help: The tooltip.
        label: The name in the form. By default it is the key, less its unit.
        only: The key applies only where each of these other keys of its table has one of these values.
        rare: Few benches need it, so the form shows it only on request, or when it is set.
    """

    help: str
    label: str = ""
    only: Mapping[str, Collection[object]] = field(default_factory=dict)
    rare: bool = False
