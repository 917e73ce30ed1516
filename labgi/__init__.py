"""Ghost imaging and speckle fringe analysis.

The public names load on first use, so `import labgi` and `labgi --help` do not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from labgi.data.errors import LabgiError

__version__ = "0.1.0"

_HOMES = {
    "labgi.acquisition.run": ("Acquisition",),
    "labgi.acquisition.scripting": ("acquire",),
    "labgi.data.measuring": ("line_profile", "region_statistics"),
    "labgi.files.figures": ("Picture", "Plot", "write_figure"),
    "labgi.studies.comparing": ("compare",),
    "labgi.studies.plans": ("record",),
    "labgi.studies.sweeping": ("sweep",),
    "labgi.data.measurement": ("Measurement",),
    "labgi.data.notices": ("Notice",),
    "labgi.files.images": ("read_image",),
    "labgi.ghost.loading": ("load_measurement",),
    "labgi.fringes.denoising": ("Denoised", "denoise", "skeleton"),
    "labgi.fringes.geometry": ("Geometry",),
    "labgi.fringes.one_picture": ("phase_from_carrier", "phase_from_fringes"),
    "labgi.fringes.phase": ("filter_phase", "phase_from_map", "phase_from_steps"),
    "labgi.fringes.series": ("PhaseSeries", "phase_series"),
    "labgi.ghost.cycles": ("reconstruct_cycles",),
    "labgi.ghost.options": ("Options",),
    "labgi.ghost.reconstruction": ("reconstruct",),
    "labgi.ghost.result": ("Reconstruction",),
    "labgi.live.pipeline": ("Pipeline",),
    "labgi.live.settings": ("LiveSettings",),
    "labgi.rig": ("Rig", "load_rig"),
    "labgi.sessions.session": ("open_session",),
    "labgi_models.bench_model.flaws": ("Flaws",),
    "labgi.ghost.bases": ("fourier", "hadamard", "raster"),
    "labgi_models.motion.kinds": ("Rotation", "Trajectory", "Translation"),
}

__all__ = [
    "Acquisition",
    "Denoised",
    "Flaws",
    "Geometry",
    "LabgiError",
    "LiveSettings",
    "Measurement",
    "Notice",
    "Options",
    "PhaseSeries",
    "Picture",
    "Pipeline",
    "Plot",
    "Reconstruction",
    "Rig",
    "Rotation",
    "Trajectory",
    "Translation",
    "acquire",
    "compare",
    "denoise",
    "filter_phase",
    "fourier",
    "hadamard",
    "line_profile",
    "load_measurement",
    "load_rig",
    "open_session",
    "phase_from_carrier",
    "phase_from_fringes",
    "phase_from_map",
    "phase_from_steps",
    "phase_series",
    "raster",
    "read_image",
    "reconstruct",
    "reconstruct_cycles",
    "record",
    "region_statistics",
    "skeleton",
    "sweep",
    "write_figure",
]  # fmt: skip

if TYPE_CHECKING:
    from labgi.acquisition.run import Acquisition
    from labgi.acquisition.scripting import acquire
    from labgi.data.measurement import Measurement
    from labgi.data.measuring import line_profile, region_statistics
    from labgi.data.notices import Notice
    from labgi.files.figures import Picture, Plot, write_figure
    from labgi.files.images import read_image
    from labgi.fringes.denoising import Denoised, denoise, skeleton
    from labgi.fringes.geometry import Geometry
    from labgi.fringes.one_picture import phase_from_carrier, phase_from_fringes
    from labgi.fringes.phase import filter_phase, phase_from_map, phase_from_steps
    from labgi.fringes.series import PhaseSeries, phase_series
    from labgi.ghost.bases import fourier, hadamard, raster
    from labgi.ghost.cycles import reconstruct_cycles
    from labgi.ghost.loading import load_measurement
    from labgi.ghost.options import Options
    from labgi.ghost.reconstruction import reconstruct
    from labgi.ghost.result import Reconstruction
    from labgi.live.pipeline import Pipeline
    from labgi.live.settings import LiveSettings
    from labgi.rig import Rig, load_rig
    from labgi.sessions.session import open_session
    from labgi.studies.comparing import compare
    from labgi.studies.plans import record
    from labgi.studies.sweeping import sweep
    from labgi_models.bench_model.flaws import Flaws
    from labgi_models.motion.kinds import Rotation, Trajectory, Translation
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(home), name)
        raise AttributeError(f"module 'labgi' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
