"""The system libraries that Qt needs on Linux. Without one, Qt aborts the process instead of raising."""

import re
import shutil
import subprocess
from importlib.resources import files

from labgi.data.errors import LabgiError

_IRREGULAR = {"libglib-2.0.so.0": "libglib2.0-0", "libgthread-2.0.so.0": "libglib2.0-0"}


def debian_package(library: str) -> str:
    """Debian names a package after its library: libxcb-icccm.so.4 is in libxcb-icccm4."""
    name, _, version = library.lower().partition(".so.")
    return _IRREGULAR.get(library, f"{name}{'-' if name[-1].isdigit() else ''}{version}")


def require_libraries(platform: str) -> None:
    """Raise an error that names what to install, if Qt's plugin for `platform` cannot be loaded."""
    plugin = files("PyQt6") / "Qt6" / "plugins" / "platforms" / f"libq{platform}.so"
    if not plugin.is_file() or not shutil.which("ldd"):
        return
    listing = subprocess.run(["ldd", str(plugin)], capture_output=True, text=True, check=False).stdout
    if missing := sorted(set(re.findall(r"(\S+) => not found", listing))):
        packages = " ".join(sorted({debian_package(library) for library in missing}))
        raise LabgiError(
            f"The window cannot open, because Qt needs system libraries that are missing: "
            f"{', '.join(missing)}. On Debian or Ubuntu, run: sudo apt-get install {packages}"
        )
