"""`labgi doctor`"""

import shutil
import sys
import textwrap
from typing import Annotated

import typer


def doctor(
    rig: Annotated[str | None, typer.Option(help="Also open this rig, and fire a few shots.")] = None,
) -> None:
    """List this computer's devices, and say what is wrong and what to do. A fault gives exit status 1."""
    from labgi.doctor.computer import require_torch

    require_torch()
    from labgi.acquisition.run import Acquisition
    from labgi.data.errors import LabgiError
    from labgi.doctor.examination import examine
    from labgi.doctor.finding import INDENT, summary
    from labgi.rig import load_rig

    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns,
        subsequent_indent=" " * INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    findings = []
    for finding in examine(None if rig is None else Acquisition(load_rig(rig))):
        print(wrapper.fill(str(finding)) if sys.stdout.isatty() else finding, flush=True)
        findings.append(finding)
    if any(finding.verdict == "fault" for finding in findings):
        raise LabgiError(summary(findings))
    print(summary(findings) + ("" if rig else " Add --rig FILE to check a bench."))
