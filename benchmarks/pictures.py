"""The manual's pictures of the window, and the README's animation. All show generated objects.

xvfb-run -s "-screen 0 1920x1080x24" python -m benchmarks.pictures
"""

import contextlib
import re
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import labgi
from benchmarks.window import MainWindow, open_window, run_for, run_until
from labgi.doctor.new_rig import BENCHES, Found
from labgi.files.figures import Picture
from labgi_models.optics.objects import named_object
from labgi_ui.application import load_rig
from labgi_ui.rig import new_rig

DOCS = Path(__file__).parents[1] / "docs"
CHART = {"simulator.object": "chart", "optics.pixel_size_um": 25}


def grab(widget) -> Image.Image:
    widget.repaint()
    return Image.fromqpixmap(widget.grab()).convert("RGB")


def save(picture: Image.Image, name: str) -> None:
    picture.quantize(192, dither=Image.Dither.NONE).save(DOCS / "images" / f"{name}.png", optimize=True)


def shoot(widget, name: str) -> None:
    run_for(0.3)
    save(grab(widget), name)


def finish(window: MainWindow) -> None:
    context = window.context
    run_until(lambda: context.state == "finished" and context.pipeline.settled, 300)


def save_figure(panels, name: str, width: int, columns=None, **metadata) -> None:
    labgi.write_figure(f"{name}.png", panels, metadata, columns=columns)
    with Image.open(f"{name}.png") as figure:
        save(
            figure.convert("RGB").resize((width, width * figure.height // figure.width), Image.LANCZOS), name
        )


def principle() -> None:
    seven = named_object("seven", (64, 64)).numpy()
    found = labgi.acquire("simulated", 1000)
    pattern = found.patterns[0]
    images = {
        "One pattern": pattern,
        "What passes the object": pattern * seven,
        "Correlation, 1,000 shots": labgi.reconstruct(found, method="dgi").values,
        "Reconstruction": labgi.reconstruct(found).values,
    }
    save_figure([Picture(values, title, "") for title, values in images.items()], "principle", 900, columns=4)


def first_image(window: MainWindow) -> None:
    view, frames = window.panels["Ghost image"], []
    window.plan.ending.setCurrentText("A number of shots")
    window.plan.number.setValue(1000)
    load_rig(window, "simulated", True, CHART | {"timing.rate_hz": 60})
    for shots in np.geomspace(24, 960, 10):
        run_until(lambda shots=shots: view.shown_image and view.shown_image.span.count >= shots)
        frames.append(grab(window).resize((910, 512), Image.LANCZOS))
    shoot(window, "window")
    colours = frames[-1].quantize(48)
    first, *rest = (frame.quantize(palette=colours, dither=Image.Dither.NONE) for frame in frames)
    first.save(
        DOCS / "images" / "window.gif",
        save_all=True,
        append_images=rest,
        duration=[300] * len(rest) + [2500],
        loop=0,
    )
    finish(window)
    view.reconstruction.line_tool.trigger()
    view.reconstruction.strip.ends = ((16, 1), (16, 28))
    shoot(view, "measuring")
    save_figure(view.figure(), "figure", 900, simulated=True)
    view.reconstruction.line_tool.trigger()
    window.plan.ending.setCurrentIndex(0)
    load_rig(window, "simulated", True)
    window.panels["Align"].bring_forward()
    run_until(lambda: window.context.running)
    run_until(lambda: (survey := window.panels["Align"].watch.survey) and survey.signal)
    shoot(window.panels["Align"], "align")
    view.bring_forward()


def own_data(window: MainWindow) -> None:
    exec(re.search(r"```python\n(.*?)```", (DOCS / "own-data.md").read_text("utf-8"), re.DOTALL)[1], {})
    window.open_path(Path("readings.csv"))
    run_until(lambda: not window.context.tasks.busy(window.panels["Import"]))
    window.open_path(Path("masks.npy"))
    run_until(lambda: window.context.source_name == "readings.csv")
    finish(window)
    shoot(window, "own-data")
    view = window.panels["Compare"]
    view.bring_forward()
    view.go.click()
    run_until(view.go.isEnabled, 300)
    shoot(view, "comparing")


def own_bench(window: MainWindow) -> None:
    rig, sweep = window.panels["Rig"], window.panels["Sweep"]
    new_rig.find_devices = Found  # so that the picture shows nothing of this computer
    window.panels["Ghost image"].bring_forward()
    rig.begin_new()
    run_until(lambda: rig.dialog.found)
    rig.dialog.benches.setCurrentRow(list(BENCHES).index("vialux-photodiodes"))
    shoot(rig.dialog, "new-rig")
    rig.dialog.accept()
    run_until(lambda: window.context.source_name == "my-bench")
    rig.form.editor("patterns.shape").setText("64, 64")
    rig.form.editor("patterns.sampling_ratio").setValue(25)
    window.pixel_size.setValue(82)
    rig.simulate.click()
    run_until(lambda: window.context.source.rig.simulated)
    window.context.start()
    run_until(lambda: window.context.running and window.context.pipeline.image)
    run_for(1)
    shoot(window, "own-bench")
    sweep.bring_forward()
    sweep.key.setCurrentText("Patterns: Sampling ratio")
    sweep.values.setText("0.05, 0.1, 0.25, 0.5, 1")
    sweep.plan.ending.setCurrentText("Whole cycles")
    sweep.folder.edit.setText("sessions")
    sweep.go.click()
    run_until(sweep.go.isEnabled, 300)
    shoot(sweep, "sweeping")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), open_window() as window:
        window.panels["Recording"].folder.edit.setText("sessions")
        principle()
        for tutorial in (first_image, own_data, own_bench):
            tutorial(window)


if __name__ == "__main__":
    main()
