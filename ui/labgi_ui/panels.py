"""The table of the window's views and docks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from labgi_ui.alignment.calibration_panel import CalibrationPanel
from labgi_ui.alignment.simulator_panel import SimulatorPanel
from labgi_ui.alignment.view import AlignView
from labgi_ui.context import Context
from labgi_ui.doctor import DoctorPanel
from labgi_ui.fringes.panel import FringePanel
from labgi_ui.ghost.bench_model import BenchModelPanel
from labgi_ui.ghost.controls import ReconstructionPanel
from labgi_ui.ghost.metrics import MetricsPanel
from labgi_ui.ghost.motion_view import MotionView
from labgi_ui.ghost.trust import TrustPanel
from labgi_ui.ghost.view import GhostView
from labgi_ui.messages import MessagesPanel
from labgi_ui.panel import Panel
from labgi_ui.rig.panel import RigPanel
from labgi_ui.sessions.export import ExportPanel
from labgi_ui.sessions.import_view import ImportView
from labgi_ui.sessions.recording import RecordingPanel
from labgi_ui.sessions.replay import ReplayPanel

Place = Literal["view", "left", "left-lower", "right", "right-middle", "right-lower", "bottom"]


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
PANELS = (
    PanelEntry("Ghost image", GhostView, "view", "ghost"),
    PanelEntry("Motion", MotionView, "view", "ghost"),
    PanelEntry("Align", AlignView, "view"),
    PanelEntry("Replay", ReplayPanel, "bottom", shown=False),
    PanelEntry("Import", ImportView, "view"),
    PanelEntry("Fringes", FringePanel, "view", "espi"),
    PanelEntry("Doctor", DoctorPanel, "view"),
    PanelEntry("Rig", RigPanel, "left"),
    PanelEntry("Simulator", SimulatorPanel, "left"),
    PanelEntry("Calibration", CalibrationPanel, "left"),
    PanelEntry("Recording", RecordingPanel, "left-lower"),
    PanelEntry("Export", ExportPanel, "left-lower"),
    PanelEntry("Reconstruction", ReconstructionPanel, "right", "ghost"),
    PanelEntry("Trust", TrustPanel, "right-middle", "ghost"),
    PanelEntry("Bench model", BenchModelPanel, "right-middle", "ghost"),
    PanelEntry("Metrics", MetricsPanel, "right-lower", "ghost"),
    PanelEntry("Messages", MessagesPanel, "bottom", shown=False),
)
