"""`labgi demo`: a live simulated experiment."""

import time
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.gui import open_window, qt_platform
from labgi.cli.terminal import Overwrite, RigChanges, progress_bar
from labgi.data.errors import LabgiError

_SHADES = " .:-=+*#%@"


def demo(
    rig: Annotated[str, typer.Option(help="A rig file, or the name of a shipped rig.")] = "simulated",
    terminal: Annotated[
        bool, typer.Option("--terminal", help="Stay in the terminal, even where there is a screen.")
    ] = False,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="How long to run in the terminal.")] = 10,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Stay in the terminal, and save the picture here."),
    ] = None,
    moving: Annotated[
        bool,
        typer.Option("--moving", help="Watch a swinging object drawn sharp: the rig simulated-swinging."),
    ] = False,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    overwrite: Overwrite = False,
    changes: RigChanges = None,
) -> None:
    """Watch a ghost image build up on a simulated bench. With no screen, it runs in the terminal."""
    if moving and rig != "simulated":
        raise LabgiError("--moving chooses a rig of its own. Leave out --rig.")
    rig = "simulated-swinging" if moving else rig
    if qt_platform() in (None, "offscreen", "minimal") or terminal or output is not None:
        _in_terminal(rig, changes or [], seconds, output or _unused_name(), overwrite, device)
    else:
        open_window(rig, changes or [], None, start=True, device=device)


def _unused_name() -> Path:
    names = (Path(f"labgi-demo{f'-{number}' if number > 1 else ''}.png") for number in count(1))
    return next(name for name in names if not name.exists())


def _in_terminal(
    rig_name: str, changes: list[str], seconds: float, output: Path, overwrite: bool, device: str
) -> None:
    from labgi.acquisition.run import Acquisition
    from labgi.files.images import check_image_output, write_image
    from labgi.ghost.record import result_record
    from labgi.live.pipeline import Pipeline
    from labgi.live.settings import LiveSettings
    from labgi.rig import load_rig, parse_changes

    check_image_output(output, overwrite)
    rig = load_rig(rig_name, parse_changes(changes))
    if rig.kind != "ghost":
        raise LabgiError(f"{rig.name} measures fringes, which need the window. Choose a ghost imaging rig.")
    settings = LiveSettings().starting_from(rig.live).with_options(device=device)
    print(f"Running the rig {rig.name} for {seconds:g} s.{' The data is simulated.' * rig.simulated}")
    with Acquisition(rig) as source, Pipeline(source, settings) as pipeline, progress_bar("Imaging") as show:
        began, line = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < seconds and not source.wait(0.1):
            show(elapsed / seconds)
            if int(elapsed) > line:
                line = int(elapsed)
                print(f"{line:3} s  {pipeline.meter.newest}", flush=True)
        source.stop()
        if source.status.message:
            raise LabgiError(source.status.message)
        show(None, "the last image")
        pipeline.wait_until_settled(float("inf"))
        image, metrics = pipeline.image, pipeline.meter.measure()
        if image is None:
            raise LabgiError(pipeline.problem or "No shot arrived. Run for longer with --seconds.")
    result = image.reconstruction
    if not result.has_signal:
        raise LabgiError("These shots hold no image, so none was saved. Run for longer with --seconds.")
    grey = result.image.reshape(-1, *result.image.shape[-2:]).mean(0)
    step = -(-grey.shape[1] // 64)
    for row in grey[:: 2 * step, ::step]:
        print("".join(_SHADES[round(value * (len(_SHADES) - 1))] for value in row).rstrip())
    write_image(
        output,
        result.values,
        result.image,
        {"rig": rig.name, "simulated": rig.simulated, **result_record(result, image.options)},
        overwrite,
    )
    if (path := result.path) is not None:
        print(f"Motion, {path.model}: {path.extent}")
    scores = "" if metrics.psnr_db is None else f" PSNR {metrics.psnr_db:.1f} dB, SSIM {metrics.ssim:.2f}."
    print(f"Saved {output}, by {result.method} from {image.span}.{scores}")
