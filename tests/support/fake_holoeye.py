"""A stand-in for HOLOEYE's SDK, which is proprietary. `install` lays it out as version 3 or 4 is.

It runs in the SLM's process, so it speaks to the test through files beside it: what is visible goes to
panel.npy, and a file named `hang`, `crash` or `unplugged` makes that happen.
"""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

PANEL = (90, 160)
VIDEO_MEMORY = 4  # patterns
HEDSERR_NoError, HEDSDHST_Visible = 0, 8
ErrorCode, State = SimpleNamespace(NoError=0), SimpleNamespace(Visible=8)
_loaded = set()


def install(folder, version):
    """Returns the environment that the installer would set."""
    modules = ["python/holoeye/slmdisplaysdk.py"]
    if version == 4:
        modules = ["examples/HEDS/__init__.py", "api/python/hedslib/heds_types.py"]
    for module in modules:
        (folder / module).parent.mkdir(parents=True)
        shutil.copy(__file__, folder / module)
    return {"HEDS_3_PYTHON" if version == 3 else "HEDS_4_1_PYTHON": str(folder)}


def _file(name):
    return Path(__file__).parents[2] / name


class _Handle:
    def __init__(self, data):
        self._data, self._shown = data, False

    def show(self):
        self._shown = True
        return 0

    def waitforState(self, state):
        print("The SDK prints as it works.")
        if _file("hang").exists():
            time.sleep(60)
        if _file("crash").exists():
            os._exit(3)
        if _file("unplugged").exists() or not self._shown or state != 8:
            return 15
        np.save(_file("panel.npy"), self._data)
        return 0

    def release(self):
        _loaded.remove(self)


def _load(data):
    assert data.dtype == np.uint8 and data.shape == PANEL
    _loaded.add(handle := _Handle(data))
    return 11 * (len(_loaded) > VIDEO_MEMORY), handle


def _error_string(error):
    return {11: "out of video memory", 15: "the wait timed out"}.get(error, "no SLM was found")


def _start(*version):
    assert Path(os.environ.get("HEDS_4_1_PYTHON", "../.."), "api/python").is_dir(), (
        "its library was not found"
    )
    return int(version != (4, 1))


def _open_slm(preselect="", openPreview=True):
    assert preselect and not openPreview, "a window would wait for a click"
    return SimpleNamespace(
        errorCode=lambda: int(_file("unplugged").exists()),
        height_px=lambda: PANEL[0],
        width_px=lambda: PANEL[1],
        refreshrate_hz=lambda: 60.0,
        loadImageData=_load,
        window=lambda: SimpleNamespace(close=lambda: 0),
    )


def SLMInstance():
    return SimpleNamespace(
        open=lambda: int(_file("unplugged").exists()),
        height_px=PANEL[0],
        width_px=PANEL[1],
        refreshrate_hz=60.0,
        loadData=_load,
        showDatahandle=_Handle.show,
        datahandleWaitFor=_Handle.waitforState,
        errorString=_error_string,
        close=lambda: _file("closed").touch(),
    )


SLM = SimpleNamespace(Init=_open_slm)
SDK = SimpleNamespace(
    Init=_start,
    ErrorString=_error_string,
    Close=lambda: _file("closed").touch(),
)
