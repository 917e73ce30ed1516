"""The table of the window's views and docks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from labgi_ui.context import Context
from labgi_ui.messages import MessagesPanel
from labgi_ui.panel import Panel

Place = Literal["view", "left", "left-lower", "right", "right-lower", "bottom"]


@dataclass(frozen=True, slots=True)
class PanelEntry:
    """A view is a tab in the middle. Docks that share a place begin as tabs, the first in front.

    A run brings forward the first view of its `kind`, and a view hides the docks of the other kind.
    """

    title: str
    build: Callable[[Context], Panel]
    place: Place
    kind: Literal["ghost", "espi"] | None = None
    shown: bool = True


# A path that the user opens is offered to the panels in this order.
PANELS = (PanelEntry("Messages", MessagesPanel, "bottom", shown=False),)
