"""The table of the window's views and docks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from labgi.acquisition.replay import Replay
from labgi.acquisition.run import Acquisition
from labgi_ui.alignment.calibration_panel import CalibrationPanel
from labgi_ui.alignment.simulator_panel import SimulatorPanel
from labgi_ui.alignment.view import AlignView
from labgi_ui.context import Context
from labgi_ui.doctor import DoctorPanel
from labgi_ui.fringes.panel import FringePanel
from labgi_ui.ghost.bench_model import BenchModelPanel
from labgi_ui.ghost.controls import ReconstructionPanel
from labgi_ui.ghost.motion_view import MotionView
from labgi_ui.ghost.speed import SpeedPanel
from labgi_ui.ghost.trust import TrustPanel
from labgi_ui.ghost.view import GhostView
from labgi_ui.messages import MessagesPanel
from labgi_ui.panel import Panel
from labgi_ui.rig.panel import RigPanel
from labgi_ui.sessions.import_view import ImportView
from labgi_ui.sessions.recording import RecordingPanel
from labgi_ui.sessions.replay import ReplayPanel
from labgi_ui.studies.compare import CompareView
from labgi_ui.studies.sweep import SweepView

Place = Literal["view", "left", "left-lower", "right", "right-lower", "bottom"]


@dataclass(frozen=True, slots=True)
class PanelEntry:
    """A view is a tab in the middle. Docks that share a place begin as tabs, the first in front.

    A run brings forward the first view of its `kind`. A dock shows beside the `views` that it names, or
    beside all, and only while it is `needed`.
    """

    title: str
    build: Callable[[Context], Panel]
    place: Place
    icon: str = ""
    tip: str = ""
    kind: Literal["ghost", "espi"] | None = None
    views: tuple[str, ...] = ()
    needed: Callable[[Context], bool] = lambda _: True
    shown: bool = True
    snug: bool = False  # a dock that takes only the height that it needs


def _at_bench(context: Context) -> bool:
    return not isinstance(context.source, Replay)


def _simulating(context: Context) -> bool:
    return isinstance(context.source, Acquisition) and context.source.bench is not None


_GHOST = ("Ghost image", "Motion")
_LIVE = (*_GHOST, "Align", "Fringes")

# A path that the user opens is offered to the panels in this order.
PANELS = (
    PanelEntry("Ghost image", GhostView, "view", "ghost", "Watch the image grow, and measure it", "ghost"),
    PanelEntry("Motion", MotionView, "view", "motion", "Find and undo the object's motion", "ghost"),
    PanelEntry("Align", AlignView, "view", "align", "Set up the light, the speckle and the two arms"),
    PanelEntry("Compare", CompareView, "view", "compare", "Score several methods on the same shots"),
    PanelEntry("Sweep", SweepView, "view", "sweep", "Record a run for each value of a setting"),
    PanelEntry("Replay", ReplayPanel, "bottom", views=_LIVE, needed=lambda c: not _at_bench(c), shown=False),
    PanelEntry("Import", ImportView, "view", "import", "Read another set-up's files"),
    PanelEntry("Fringes", FringePanel, "view", "fringes", "Turn speckle fringes into displacement", "espi"),
    PanelEntry("Doctor", DoctorPanel, "view", "doctor", "Check this computer and the rig"),
    PanelEntry("Rig", RigPanel, "left", views=(*_LIVE, "Sweep", "Doctor"), needed=_at_bench),
    PanelEntry("Simulator", SimulatorPanel, "left", views=_LIVE, needed=_simulating),
    PanelEntry("Calibration", CalibrationPanel, "left", views=_LIVE, needed=_at_bench),
    PanelEntry("Recording", RecordingPanel, "left-lower", views=_LIVE, needed=_at_bench, snug=True),
    PanelEntry("Reconstruction", ReconstructionPanel, "right", views=_GHOST, snug=True),
    PanelEntry("Trust", TrustPanel, "right-lower", views=_GHOST),
    PanelEntry("Bench model", BenchModelPanel, "right-lower", views=_GHOST),
    PanelEntry("Speed", SpeedPanel, "right-lower", views=_GHOST),
    PanelEntry("Messages", MessagesPanel, "bottom", shown=False),
)
