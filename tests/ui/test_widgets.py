import threading

import numpy as np
import pytest
from PyQt6.QtCore import QPointF, Qt

from labgi.data.errors import LabgiError
from labgi_ui.tasks import Tasks
from labgi_ui.widgets.image_view import ImageView
from labgi_ui.widgets.trace import Histogram


@pytest.fixture
def view(qtbot, themed):
    view = ImageView("A", unit="V")
    qtbot.addWidget(view)
    view.resize(400, 300)
    view.show()
    qtbot.waitExposed(view)
    return view


def on_canvas(view, row, column):
    return view.box.mapViewToScene(QPointF(column + 0.5, row + 0.5))


def grey_at(view, row, column):
    point = view.canvas.mapFromScene(on_canvas(view, row, column))
    return view.canvas.grab().toImage().pixelColor(point).red()


def test_rows_run_down_and_the_pointer_reads_the_pixel_under_it(view):
    values = np.zeros((4, 8))
    values[0, 6] = 2.5
    view.set_image(values)
    assert on_canvas(view, 0, 6).y() < on_canvas(view, 3, 6).y()
    assert (grey_at(view, 0, 6), grey_at(view, 3, 6), grey_at(view, 0, 1)) == (255, 0, 0)
    view.canvas.scene().sigMouseMoved.emit(on_canvas(view, 0, 6))
    assert view.readout.text() == "row 0, column 6: 2.5 V"


def test_typed_levels_hold_until_auto_is_pressed(view, qtbot):
    def type_high(text):
        view.bar.high.selectAll()
        qtbot.keyClicks(view.bar.high, text)
        qtbot.keyClick(view.bar.high, Qt.Key.Key_Return)

    values = np.array([[0.0, 1.0]])
    view.set_image(values)
    for nonsense in ("x", "nan", "inf", "-1"):
        type_high(nonsense)
        assert (view.bar.levels, view.bar.high.text()) == ((0, 1), "1")
    type_high("4,0")
    view.set_image(2 * values)
    assert grey_at(view, 0, 1) == pytest.approx(128, abs=2)
    view.bar.automatic.click()
    assert grey_at(view, 0, 1) == 255


@pytest.mark.parametrize("value", [0, 1e30, np.nan])
def test_a_flat_image_gets_usable_levels(view, value):
    view.set_image(np.full((3, 3), value))
    view.canvas.grab()
    assert view.bar.levels[0] < view.bar.levels[1]


def test_of_tasks_with_one_key_only_the_newest_delivers(until):
    errors, ran, delivered, release = [], [], [], threading.Event()
    tasks = Tasks(errors.append)

    def work(number):
        release.wait(60)
        ran.append(number)
        return number

    def deliver(number):
        delivered.append((number, threading.current_thread()))

    for number in range(4):
        tasks.run(lambda number=number: work(number), deliver, key="same")
    tasks.run(lambda: open("no/such/file"))  # noqa: PTH123, SIM115
    release.set()
    until(lambda: not tasks.busy())
    tasks.close()
    assert (ran, delivered) == ([0, 3], [(3, threading.main_thread())])
    assert [type(error) for error in errors] == [LabgiError]


def test_an_empty_bin_of_a_histogram_is_not_drawn(qtbot, themed):
    histogram = Histogram("Levels", "V")
    qtbot.addWidget(histogram)
    histogram.set_bins(np.arange(5.0), np.array([0.9, 0, 0.1, 0]))
    assert histogram.bars.opts["x0"].tolist() == [0, 2]
    assert (histogram.bars.opts["y1"] > histogram.bars.opts["y0"]).all()


def test_a_ghost_image_reads_from_0_to_1_and_its_figure_has_the_levels_on_screen(qtbot, themed):
    view = ImageView("A", "inferno", relative=True)
    qtbot.addWidget(view)
    view.set_image(np.array([[0, 3.3e-6, 6.6e-6]]))
    assert (view.bar.low.text(), view.bar.high.text()) == ("0", "1")
    view.bar.high.selectAll()
    qtbot.keyClicks(view.bar.high, "0.5\r")
    (picture,) = view.figure()
    assert picture.levels == pytest.approx((0, 0.5)) and picture.values[0] == pytest.approx([0, 0.5, 1])
    assert picture.colours[-1] == pytest.approx(view.item.lut[-1][:3] / 255, abs=0.01)


def test_the_scale_bar_keeps_its_true_length_when_zoomed(view):
    view.set_image(np.zeros((60, 90)))
    view.set_pixel_size(10)
    for reach, text, pixels in ((90, "200 µm", 20), (20, "50 µm", 5)):
        view.box.setRange(xRange=(0, reach), yRange=(0, reach * 2 / 3), padding=0)
        view.canvas.grab()
        on_screen = on_canvas(view, 0, pixels).x() - on_canvas(view, 0, 0).x()
        assert (view.scale_bar.text, view.scale_bar.length) == (text, pytest.approx(on_screen))
