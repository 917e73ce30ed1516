import numpy as np
from PyQt6.QtCore import QPointF

from labgi.data.calibration import Region

SMALL = {"simulator.shape": [32, 32], "timing.timeout_s": 20, "live.method": "dgi"}


def shown(window, title):
    window.panels[title].bring_forward()
    return window.panels[title]


def test_a_fault_set_in_the_simulator_is_named_then_cleared(window, run_rig, until):
    run_rig("simulated", SMALL)
    align, simulator = shown(window, "Align"), shown(window, "Simulator")
    warnings = []
    window.context.message.connect(lambda text, tone: warnings.append(text))
    until(lambda: align.findings.text() == "No fault found." and align.tiles["Grain"].value.tone == "good")
    assert abs(float(align.tiles["Grain"].value.text().split()[0]) - 3) < 0.35

    simulator.editors["diffuser_stopped"][0].click()
    until(lambda: "Start the diffuser" in align.findings.text())
    assert align.tiles["Frame to frame"].value.tone == "bad"
    shown(window, "Ghost image")
    until(lambda: any(text.startswith("Diffuser stopped") for text in warnings))

    shown(window, "Align")
    simulator.mend.click()
    until(lambda: "Diffuser" not in align.findings.text())
    assert not simulator.editors["diffuser_stopped"][0].isChecked()


def test_the_simulator_panel_changes_the_object_and_its_motion(window, run_rig, until):
    source = run_rig("simulated", SMALL)
    editors = shown(window, "Simulator").editors
    editors["pixels_per_shot"][1].setValue(0.02)
    editors["smear"][0].setValue(2)
    editors["object"][0].setCurrentText("ring")
    editors["object"][0].activated.emit(0)
    until(
        lambda: (source.bench.settings.object, source.bench.settings.pixels_per_shot) == ("ring", (0, 0.02))
    )
    assert source.bench.faults.smear == 2


def test_dragged_regions_and_binning_reach_the_live_image(window, run_rig, until):
    source = run_rig("simulated-two-cameras", SMALL)
    align = shown(window, "Align")
    until(align.region.isEnabled)
    align.region.click()
    align.bucket_region.click()
    until(align.region.roi.isVisible)
    align.region.roi.translate(QPointF(3, -2))
    align.binning.setValue(2)
    assert source.calibration.region == Region(2, 7, 24, 24)
    assert source.calibration.bucket_region == Region(4, 4, 24, 24)
    until(lambda: (image := window.context.pipeline.correlation) and image.values.shape == (12, 12))
    align.binning.setValue(20)  # would leave one pixel
    assert (source.calibration.binning, align.binning.value()) == (2, 2)


def test_darks_are_refused_in_the_light_then_measured_and_cleared(window, run_rig, until):
    source = run_rig("simulated", SMALL)
    steps = shown(window, "Calibration").steps
    until(steps["darks"].isVisible)
    assert not steps["settle"].isVisible()
    steps["darks"].measure.click()
    until(lambda: "Block the laser first" in steps["darks"].outcome.text())

    source.bench.faults = source.bench.faults.changed(blocked="laser")
    until(lambda: source.ring.newest(1).channels["frame"].max() < 50)
    steps["darks"].measure.click()
    until(lambda: "0 hot pixels" in steps["darks"].outcome.text())
    assert abs(np.mean(source.measurement(source.ring.newest(16))[0])) < 0.5
    steps["darks"].clear.click()
    until(lambda: steps["darks"].outcome.text() == "Not measured")
    assert source.calibration.dark is None
