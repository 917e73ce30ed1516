import gc
import logging
import tomllib
import weakref

from PyQt6.QtCore import QMimeData, QPointF, QSettings, Qt, QUrl
from PyQt6.QtGui import QAction, QDropEvent
from PyQt6.QtWidgets import QFileDialog, QLabel, QMessageBox, QTabBar

from labgi.data.calibration import Calibration, Region
from labgi.rig import load_rig
from labgi.sessions.session import open_session
from labgi_ui.help import Manual
from labgi_ui.main_window import MainWindow


def test_the_layout_and_recent_files_are_remembered(open_window, until, tmp_path):
    rig = tmp_path / "mine & yours.toml"
    rig.write_text(load_rig("simulated").to_toml(tmp_path))
    first = open_window()
    first.addDockWidget(Qt.DockWidgetArea.LeftDockWidgetArea, first.workspace.docks["Trust"])
    first.workspace.docks["Speed"].close()
    dropped = QMimeData()
    dropped.setUrls([QUrl.fromLocalFile(str(rig))])
    keys = (Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    first.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, dropped, *keys))
    until(lambda: first.context.source_name == "mine & yours")
    first.context.view_wanted.emit("espi")
    assert first.workspace.docks["Trust"].isHidden()
    first.close()

    second = open_window()
    docks = second.workspace.docks
    assert second.dockWidgetArea(docks["Trust"]) == Qt.DockWidgetArea.LeftDockWidgetArea
    assert (docks["Trust"].isHidden(), docks["Speed"].isHidden()) == (False, True)
    assert second.recent.paths == [rig]
    second.workspace.reset()
    assert second.dockWidgetArea(docks["Trust"]) == Qt.DockWidgetArea.RightDockWidgetArea
    assert not docks["Speed"].isHidden()


def test_errors_reach_the_window_and_the_log_as_plain_text(window, until, caplog, tmp_path):
    with caplog.at_level(logging.ERROR):
        window.open_path(tmp_path / "<img src=x>.npy")
        assert window.banner.isVisible()
        assert "<img src=x>" in window.banner.text.text()
        showing = [label for label in window.findChildren(QLabel) if "<img" in label.text()]
        assert {label.textFormat() for label in showing} == {Qt.TextFormat.PlainText}
        window.context.tasks.run(lambda: 1 / 0)
        until(lambda: "ZeroDivisionError" in window.banner.text.text())
    assert "<img src=x>" in caplog.text
    assert "Traceback" in caplog.text
    assert window.panels["Messages"].lines.blockCount() == 2


def test_no_two_commands_share_a_shortcut_and_a_small_screen_holds_the_window(window):
    keys = [action.shortcut().toString() for action in window.findChildren(QAction)]
    keys = [key for key in keys if key]
    assert len(keys) == len(set(keys)) > 10
    assert window.minimumSizeHint().width() <= 960  # 1920 × 1080 at 200 %
    assert window.minimumSizeHint().height() <= 500


def test_a_panel_can_refuse_to_close_and_closing_releases_the_devices(window, run_rig):
    source = run_rig()
    window.panels["Recording"].may_close = lambda: True
    window.panels["Rig"].may_close = lambda: False
    assert not window.close()
    assert not source.wait(0)
    window.panels["Rig"].may_close = lambda: True
    assert window.close()
    assert source.wait(0)


def test_device_settings_are_checked_applied_read_back_and_saved(
    window, run_rig, until, monkeypatch, tmp_path
):
    context, panel, source = window.context, window.panels["Rig"], run_rig()
    assert "SIMULATED" in window.source_label.text()
    source.calibration = Calibration(region=Region(0, 0, 32, 32), bucket_offset=0.1)
    panel.form.editor("timing.rate_hz").setValue(0)
    panel.apply_button.click()
    until(lambda: "rate_hz" in window.banner.text.text())
    assert context.source is source
    assert context.running

    panel.form.editor("timing.rate_hz").setValue(200)
    panel.form.editor("timing.exposure_us").setValue(500)
    panel.apply_button.click()
    until(lambda: context.running and context.source is not source)
    assert (context.info.rate_hz, context.info.exposure_us) == (200, 500)
    calibration = context.source.calibration
    assert (calibration.region, calibration.bucket_offset) == (Region(0, 0, 32, 32), None)
    panel.form.everything.click()
    assert "bit_depth = 12" in panel.form.sections["camera"].reported.text()

    saved = tmp_path / "saved.toml"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(saved), ""))
    panel.save_button.click()
    until(lambda: not context.tasks.busy(panel) and saved.exists())
    assert tomllib.loads(saved.read_text())["timing"] == {"rate_hz": 200, "exposure_us": 500}


def test_a_wrong_rig_file_leaves_the_run_alone(window, run_rig, until, tmp_path):
    source, path = run_rig(), tmp_path / "rig.toml"
    for wrong, told in (("[timming]", "timing"), ('[live]\nmethod = "magic"', "magic")):
        path.write_text(f"{load_rig('simulated').to_toml(tmp_path)}\n{wrong}")
        window.open_path(path)
        until(lambda told=told: told in window.banner.text.text())
    assert window.context.source is source
    assert window.context.running
    assert window.panels["Rig"].choice.currentText() == "simulated"


def test_hasty_presses_end_in_the_last_wish(window, run_rig, until):
    context, source = window.context, run_rig()
    first = source.ring
    for press in (context.stop, context.start, context.start, context.stop, context.start):
        press()
    until(lambda: context.running and source.ring is not first)
    for press in (context.restart, context.stop):
        press()
    until(lambda: context.state == "finished" and not context.tasks.busy())
    assert source.wait(0)
    assert window.banner.text.tone != "bad"


def test_a_new_run_frees_the_last_ones_ring_without_a_garbage_collection(window, run_rig, until):
    context, source = window.context, run_rig()
    until(lambda: window.panels["Ghost image"].shown_image)
    ring = weakref.ref(source.ring)
    gc.disable()
    try:
        context.restart()
        until(lambda: ring() is None)
    finally:
        gc.enable()
    assert context.running or context.tasks.busy()


def test_quitting_with_an_unsaved_run_asks_and_can_save_it(window, run_rig, until, monkeypatch, tmp_path):
    source, buttons = (
        run_rig(changes={"simulator.shape": [8, 8], "live.method": "dgi"}),
        QMessageBox.StandardButton,
    )
    until(lambda: source.ring.written > 20)
    monkeypatch.setattr(QMessageBox, "question", lambda *_: buttons.Cancel)
    assert not window.close() and not source.wait(0)
    monkeypatch.setattr(QMessageBox, "question", lambda *_: buttons.Save)
    window.panels["Recording"].folder.edit.setText(str(tmp_path / "window.ini" / "not a folder"))
    (tmp_path / "window.ini").touch()
    assert not window.close()
    window.panels["Recording"].folder.edit.setText(str(tmp_path / "sessions"))
    assert window.close()
    assert len(open_session(*(tmp_path / "sessions").iterdir())) == source.ring.written


def test_an_error_moves_nothing_and_each_dock_is_named_once(window, run_rig, until):
    run_rig(changes={"simulator.shape": [8, 8], "live.method": "dgi"})
    docks, view = window.workspace.docks, window.panels["Ghost image"]
    until(lambda: view.shown_image and docks["Simulator"].titleBarWidget())
    before = view.mapToGlobal(view.rect().topLeft()), view.size(), window.size()
    window.context.report("Something is wrong. " * 20)
    until(window.banner.isVisible)
    assert (view.mapToGlobal(view.rect().topLeft()), view.size(), window.size()) == before
    assert "wrong" not in window.news.text()
    bars = [bar for bar in window.findChildren(QTabBar) if not bar.visibleRegion().isEmpty()]
    tabs = [bar.tabText(index) for bar in bars for index in range(bar.count())]
    for title, dock in docks.items():
        assert tabs.count(title) + (dock.titleBarWidget() is None) == 1 or dock.isHidden()
    window.panels["Compare"].bring_forward()
    assert all(dock.isHidden() for dock in docks.values())
    view.bring_forward()
    until(lambda: not window.panels["Rig"].visibleRegion().isEmpty())


def test_the_first_window_leaves_room_for_its_frame_and_help_needs_no_network(qtbot, themed, tmp_path):
    window = MainWindow(QSettings(str(tmp_path / "first.ini"), QSettings.Format.IniFormat))
    qtbot.addWidget(window)
    assert window.height() <= window.screen().availableSize().height() - 30
    assert not window.windowIcon().pixmap(32).isNull() and not window.start_action.icon().pixmap(16).isNull()
    next(action for action in window.findChildren(QAction) if action.shortcut() == "F1").trigger()
    assert "Tutorials" in window.findChild(Manual).pages.toPlainText()
