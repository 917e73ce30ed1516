import shutil

import numpy as np
import pytest
from PyQt6.QtCore import QPointF

from labgi_models.motion.kinds import Rotation
from labgi_models.weights import load_weights, shipped


def resembles(view, truth, least):
    return view.values is not None and np.corrcoef(view.values.ravel(), truth.ravel())[0, 1] > least


def shown(view):
    return view.shown_image and view.shown_image.reconstruction


def test_an_image_builds_up_and_follows_the_controls(window, run_rig, until):
    source, view, controls = run_rig(), window.panels["Ghost image"], window.panels["Reconstruction"]
    truth = source.truth(0)
    until(lambda: resembles(view.reconstruction, truth, 0.85) and resembles(view.correlation, truth, 0.6))
    assert view.verdict.tone == "good"
    assert view.reference.values.shape == truth.shape
    assert np.isfinite(view.trace.curve.yData).sum() > 100
    until(lambda: "dB" in window.panels["Trust"].readings["PSNR"].text())
    assert window.panels["Trust"].readings["Signal"].text() == "yes"

    controls.method.setCurrentText("bayes")
    controls.prior.setCurrentText("digits")
    controls.mode.setCurrentText("sliding window")
    controls.shots.setValue(128)
    until(
        lambda: (
            shown(view)
            and (shown(view).method, shown(view).prior, shown(view).shots) == ("bayes", "digits", 128)
        )
    )
    until(lambda: view.shown_correlation and view.shown_correlation.span.count == 128)
    controls.method.setCurrentText("gi")
    assert not controls.prior.isEnabled()

    window.stop_action.trigger()
    until(lambda: window.start_action.isEnabled() and window.context.pipeline.settled)
    controls.method.setCurrentText("bayes")
    until(
        lambda: (
            shown(view).method == "bayes" and view.shown_image.span.last == source.ring.newest(1).trigger[0]
        )
    )
    assert shown(view).prior == "digits"


@pytest.mark.parametrize("method", ["unrolled", "bayes"])
def test_without_signal_no_prior_draws_a_picture(window, run_rig, until, method):
    run_rig(changes={"faults.lag_shots": 1024, "live.method": method})  # unrelated buckets
    view = window.panels["Ghost image"]
    until(lambda: shown(view) and shown(view).shots > 200)
    assert view.verdict.text().startswith("No signal")
    assert view.reconstruction.notice.isVisible()
    assert view.reconstruction.values is None or "dgi" in view.reconstruction.title.text()


def test_a_lag_in_mid_run_is_shown_and_the_image_returns(window, run_rig, until):
    source, view = run_rig(changes={"live.method": "dgi"}), window.panels["Ghost image"]
    until(lambda: shown(view) and shown(view).has_signal and shown(view).shots > 200)
    source.bench.faults = source.bench.faults.changed(lag_shots=3)
    until(lambda: "lag changed from 0 to 3" in window.panels["Messages"].lines.toPlainText())
    until(lambda: "lag of 3" in view.verdict.text() and resembles(view.correlation, source.truth(0), 0.6))
    assert window.panels["Reconstruction"].lag.value() == 3


@pytest.mark.parametrize("fault", ["unplugged", "stalled"])
def test_a_lost_device_ends_the_run_with_a_message_and_start_works_again(window, run_rig, until, fault):
    source = run_rig(changes={"timing.timeout_s": 2, "live.method": "dgi"})
    healthy = source.bench.faults
    source.bench.faults = healthy.changed(**{fault: "camera"})
    until(window.start_action.isEnabled)
    assert window.banner.isVisible()
    assert "camera" in window.banner.text.text()
    source.bench.faults = healthy
    window.start_action.trigger()
    until(lambda: window.context.running and window.context.pipeline.correlation)
    assert window.banner.isHidden() or window.banner.text.tone != "bad"


def test_the_users_weights_become_the_prior(window, run_rig, until, tmp_path):
    mine, junk = tmp_path / "mine.safetensors", tmp_path / "junk.safetensors"
    shutil.copy(shipped("unrolled-general"), mine)
    junk.write_bytes(b"not weights")
    run_rig(changes={"live.method": "dgi"})
    window.open_path(junk)
    until(lambda: junk.name in window.banner.text.text())
    assert window.context.settings.options.prior == "general"
    window.open_path(mine)
    view = window.panels["Ghost image"]
    until(lambda: shown(view) and shown(view).prior == str(mine) and shown(view).has_signal)
    assert shown(view).weights_sha256 == load_weights(mine).sha256
    assert window.panels["Reconstruction"].prior.currentText() == "mine"


def test_a_turning_object_is_sharpened_and_its_speed_read(window, run_rig, until):
    changes = {
        "timing.rate_hz": 500,
        "simulator.speed_drift": 0,
        "live.method": "bayes",
        "live.shots_per_image": 400,
    }
    source, view = run_rig("simulated-rotating", changes), window.panels["Motion"]
    assert view.isVisible()
    until(
        lambda: (
            view.reading
            and view.shown_image
            and view.shown_image.uncompensated
            and view.shown_image.span.count > 390
        )
    )
    span, is_streamed = view.shown_image.span, view.shown_image.is_streamed
    truth = source.truth(span.last if is_streamed else span.first)
    assert resembles(view.merged, truth, 0.85)
    assert not resembles(view.uncompensated, truth, 0.75)
    assert view.reading.speed == pytest.approx(0.15 * 500, rel=0.1)
    assert "rpm" in view.readings["Turning rate"].text()
    assert view.reading.sharp_shots == pytest.approx(3 / (32 * np.radians(0.15)), rel=0.25)
    assert not view.blur.text()
    assert (view.marker.pos().x(), view.marker.pos().y()) == pytest.approx((32, 32), abs=1.5)

    view.marker.setPos(30.5, 33.5)
    view.marker.sigPositionChangeFinished.emit(view.marker)
    assert window.context.settings.options.centre == (33, 30)
    view.controls.motion.setCurrentText("known rotation")
    view.controls.degrees.setValue(20)
    assert window.context.settings.options.motion == Rotation(20, (33, 30))
    until(lambda: "One exposure blurs" in view.blur.text())
    view.controls.find_centre.click()
    assert window.context.settings.options.motion == Rotation(20)


@pytest.mark.parametrize("where", ["laser", "object"])
def test_a_beam_blocked_for_the_last_third_is_never_green(window, run_rig, until, where):
    changes = {"simulator.shape": [32, 32], "timing.rate_hz": 500, "faults.from_shot": 600}
    source, view = run_rig(changes=changes | {"faults.blocked": where}), window.panels["Ghost image"]
    until(lambda: view.shown_image and view.shown_image.span.last > 850)
    assert view.verdict.tone in ("warning", "bad")
    window.stop_action.trigger()
    until(lambda: window.start_action.isEnabled() and window.context.pipeline.settled)
    until(lambda: view.shown_image.span.last == source.ring.newest(1).trigger[0])
    assert view.verdict.tone != "good" and "blocked" in view.verdict.text().lower()


def test_a_flaw_can_be_switched_off_or_fixed_and_tv_given_a_weight(window, run_rig, until):
    run_rig(changes={"simulator.shape": [32, 32], "faults.response_shots": 1, "live.method": "dgi"})
    view, bench, controls = (window.panels[name] for name in ("Ghost image", "Bench model", "Reconstruction"))
    bench.bring_forward()
    until(lambda: bench.found["slow_detector"].text() and shown(view).shots > 300)
    assert float(bench.found["slow_detector"].text()) == pytest.approx(np.exp(-1), abs=0.05)
    bench.choices["slow_detector"].setCurrentText("fixed")
    bench.sizes["slow_detector"].setValue(0.25)
    until(lambda: shown(view).flaws.get("slow_detector") == 0.25)
    bench.choices["slow_detector"].setCurrentText("off")
    until(lambda: "slow_detector" not in shown(view).flaws)
    controls.method.setCurrentText("tv")
    controls.tv_weight.setValue(3)
    until(lambda: view.shown_image.options.tv_weight == 3)


def test_three_channels_show_as_colour_and_more_with_a_spectrum(window, run_rig, until):
    source, view = run_rig("simulated-colour"), window.panels["Ghost image"]
    until(lambda: resembles(view.reconstruction, np.moveaxis(source.truth(0), 0, 2), 0.85))
    until(lambda: window.panels["Trust"].readings["Halves agree"].text() != "–")
    assert view.correlation.values.shape == (64, 64, 3)
    assert not view.reconstruction.slider.isVisible()

    cube, picture = np.random.default_rng(0).random((7, 8, 9)), view.reconstruction
    picture.set_channels(cube)
    picture.slider.setValue(4)
    picture.canvas.scene().sigMouseMoved.emit(picture.box.mapViewToScene(QPointF(5.5, 2.5)))
    assert picture.slider.isVisible() and np.array_equal(picture.values, cube[4])
    assert np.allclose(picture.spectrum.curve.yData, cube[:, 2, 5] / cube.max())


def test_each_pixels_error_shows_beside_the_image_and_goes_into_its_figure(window, run_rig, until):
    run_rig(changes={"simulator.shape": [32, 32]})
    view = window.panels["Ghost image"]
    until(lambda: shown(view) and shown(view).has_signal)
    window.stop_action.trigger()
    until(lambda: window.context.pipeline.settled and shown(view).std is not None)
    assert not view.error.isVisible()
    view.error_action.trigger()
    assert view.error.isVisible()
    assert view.error.values == pytest.approx(shown(view).std / shown(view).values.max(), rel=1e-4)
    assert view.figure()[1].title.startswith("Error of each pixel")
