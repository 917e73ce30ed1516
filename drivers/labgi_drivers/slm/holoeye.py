"""HOLOEYE's SLM Display SDK, versions 3 and 4. The display runs only in the SLM's own process."""

import os
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.errors import DeviceError
from labgi_drivers.slm.hosted import HoloeyeSettings


def find_sdk(named: Path | None = None) -> tuple[Path, int, int]:
    """The SDK's folder, with its major and minor version: the named one, or the newest installed."""
    installed = {
        (int(match[1]), int(match[2] or 0)): Path(folder)
        for name, folder in sorted(os.environ.items())  # version 3's _MODULES, where set, comes last and wins
        if (match := re.fullmatch(r"HEDS_([34])(?:_(\d+))?_PYTHON(?:_MODULES)?", name))
        and Path(folder).is_dir()
    }
    if named is None and installed:
        return installed[max(installed)], *max(installed)
    if named is None or not named.is_dir():
        where = "no HEDS_4_1_PYTHON, HEDS_4_0_PYTHON or HEDS_3_PYTHON is set" if named is None else named
        raise DeviceError(
            f"HOLOEYE's SLM Display SDK was not found ({where}). Install its Python edition, version 3 or 4, "
            'and open a new terminal; or use driver = "screen", which needs no SDK.'
        )
    if not (named / "examples" / "HEDS").is_dir():
        return named, 3, 0
    # The SDK's own module names the variable of its version, whatever the folder is called.
    module = named / "examples" / "HEDS"
    sources = (file.read_text(errors="replace") for file in sorted(module.glob("*.py")))
    minor = re.search(r"HEDS_4_(\d+)_PYTHON", " ".join(sources)) or re.search(r"v4\.(\d+)", named.name)
    return named, 4, int(minor[1]) if minor else 0


class HoloeyeDisplay:
    def __init__(self, settings: HoloeyeSettings) -> None:
        folder, major, minor = find_sdk(settings.sdk)
        self.name = f"HOLOEYE SLM (SDK {major})"
        if major == 4:  # it finds its own library through this
            os.environ[f"HEDS_4_{minor}_PYTHON"] = str(folder)
        # Version 3 announces the folder of its binaries, which may lie below that of its modules.
        roots = (folder, folder.parent) if major == 3 else (folder,)
        sys.path += [str(root / part) for root in roots for part in ("api/python", "examples", "python", "")]
        try:
            self._sdk = _Version3() if major == 3 else _Version4(minor, settings.device)
        except (ImportError, OSError, RuntimeError, AssertionError) as error:
            raise DeviceError(
                f"HOLOEYE's SDK in {folder} does not start ({error}). Reinstall it, or check `sdk`."
            ) from error
        self.shape = self._sdk.shape
        self.refresh_hz: float | None = self._sdk.refresh_hz or None
        self._visible: Any = None

    def present(self, frame: NDArray[np.uint8]) -> None:
        # Loaded as grey levels, so that grey_table and not the SDK decides what 2π is.
        handle = self._sdk.show(frame)
        if self._visible is not None:  # video memory is bounded
            self._visible.release()
        self._visible = handle

    def idle(self) -> None:
        """The SDK keeps its own window alive."""

    def close(self) -> None:
        self._sdk.close()


def _failure(action: str, words: object) -> DeviceError:
    return DeviceError(
        f"HOLOEYE's SDK could not {action}: {words}. Check that the SLM is on and is an extended screen."
    )


class _Version3:
    def __init__(self) -> None:
        self._sdk = import_module("holoeye.slmdisplaysdk")
        slm = self._slm = self._sdk.SLMInstance()
        self._check(slm.open(), "open the SLM")
        self.shape = int(slm.height_px), int(slm.width_px)
        self.refresh_hz = float(slm.refreshrate_hz)

    def show(self, frame: NDArray[np.uint8]) -> Any:
        error, handle = self._slm.loadData(frame)
        self._check(error, "load a pattern")
        self._check(self._slm.showDatahandle(handle), "show a pattern")
        self._check(self._slm.datahandleWaitFor(handle, self._sdk.State.Visible), "confirm a pattern")
        return handle

    def close(self) -> None:
        self._slm.close()

    def _check(self, error: int, action: str) -> None:
        if error != self._sdk.ErrorCode.NoError:
            raise _failure(action, self._slm.errorString(error))


class _Version4:
    def __init__(self, minor: int, device: str) -> None:
        self._sdk = import_module("HEDS")
        self._constants = import_module("hedslib.heds_types")
        self._check(self._sdk.SDK.Init(4, minor), "start")
        slm = self._slm = self._sdk.SLM.Init(preselect=device, openPreview=False)
        self._check(slm.errorCode(), f"open the SLM {device!r}")
        self.shape = int(slm.height_px()), int(slm.width_px())
        self.refresh_hz = float(slm.refreshrate_hz())

    def show(self, frame: NDArray[np.uint8]) -> Any:
        error, handle = self._slm.loadImageData(frame)
        self._check(error, "load a pattern")
        self._check(handle.show(), "show a pattern")
        # This wait has no time limit of its own; the parent ends the process if it hangs.
        self._check(handle.waitforState(self._constants.HEDSDHST_Visible), "confirm a pattern")
        return handle

    def close(self) -> None:
        self._slm.window().close()
        self._sdk.SDK.Close()

    def _check(self, error: int, action: str) -> None:
        if error != self._constants.HEDSERR_NoError:
            raise _failure(action, self._sdk.SDK.ErrorString(error))
