import numpy as np
import tifffile

from labgi_ui.ghost import motion_movie
from support.ghost import similarity
from support.motion import moved, seen, wave


def test_a_dropped_swing_is_plotted_scrubbed_and_saved(window, until, tmp_path, monkeypatch):
    degrees = 25 * wave(600, 800)
    frames, view = moved(degrees), window.panels["Motion"]
    patterns, buckets = seen(frames)
    np.savez(tmp_path / "swing.npz", patterns=patterns, buckets=buckets)
    window.context.change_options(method="bayes")
    window.open_path(tmp_path / "swing.npz")
    until(lambda: view.shown_image and view.movie.slider.maximum() == 599 and window.context.pipeline.settled)
    assert view.isVisible() and view.readings["Motion"].text() == "turns and shifts"
    shots, angles = view.path_plots.angle.curve.getData()
    assert np.std(angles - degrees[shots.astype(int)]) < 1
    view.movie.slider.setValue(200)
    assert similarity(view.merged.values, frames[200]) > 0.95 > similarity(view.merged.values, frames[0])
    monkeypatch.setattr(motion_movie, "choose_output", lambda *_: tmp_path / "movie.tif")
    view.movie.save_movie()
    until((tmp_path / "movie.tif").exists)
    assert similarity(tifffile.imread(tmp_path / "movie.tif")[-1], frames[-1]) > 0.9
