"""`labgi doctor`"""

import shutil
import sys
import textwrap
from typing import Annotated

import typer

from labgi.cli.terminal import RigChanges
from labgi.data.errors import LabgiError


def doctor(
    rig: Annotated[str | None, typer.Option(help="Also open this rig, and fire a few shots.")] = None,
    changes: RigChanges = None,
) -> None:
    """List this computer's devices, and say what is wrong and what to do. A fault gives exit status 1."""
    from labgi.doctor.computer import require_torch

    if changes and rig is None:
        raise LabgiError("--set changes a rig. Name one with --rig.")
    require_torch()
    from labgi.acquisition.run import Acquisition
    from labgi.doctor.examination import examine
    from labgi.doctor.finding import INDENT, summary
    from labgi.rig import load_rig, parse_changes

    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns,
        subsequent_indent=" " * INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    findings = []
    for finding in examine(None if rig is None else Acquisition(load_rig(rig, parse_changes(changes or ())))):
        print(wrapper.fill(str(finding)) if sys.stdout.isatty() else finding, flush=True)
        findings.append(finding)
    if any(finding.verdict == "fault" for finding in findings):
        raise LabgiError(summary(findings))
    print(summary(findings) + ("" if rig else " Add --rig FILE to check a bench."))
