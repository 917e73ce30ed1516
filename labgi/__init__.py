"""Ghost imaging and speckle fringe analysis.

The public names load on first use, so `import labgi` and `labgi --help` do not wait for torch.
"""

from importlib import import_module
from typing import Any

from labgi.errors import LabgiError

__version__ = "0.1.0"

_HOMES = {
    "reconstruct": "labgi.ghost.reconstruction",
    "Reconstruction": "labgi.ghost.result",
    "Rotation": "labgi_models.motion.kinds",
    "Translation": "labgi_models.motion.kinds",
    "denoise": "labgi.fringes.denoising",
    "filter_phase": "labgi.fringes.phase",
    "load_measurement": "labgi.files.measurement",
    "open_session": "labgi.sessions.session",
}

__all__ = ["LabgiError"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'labgi' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
