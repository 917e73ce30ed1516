import errno
import json
import os
import shutil
import subprocess
import sys
import time
import zlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import labgi
from labgi import LabgiError, load_measurement, open_session
from labgi.acquisition import recorder as recording
from labgi.acquisition.recorder import Recorder
from labgi.acquisition.run import Acquisition
from labgi.data.calibration import Calibration, Region
from labgi.data.runs import FinishReason
from labgi.rig import load_rig
from labgi.sessions.writer import SessionWriter
from labgi_models.ghost import correlation, survey
from labgi_models.optics.bases import BasisPatterns
from support.sessions import CountingSource, assert_whole, killed_after

FIXTURES = Path(__file__).parents[1] / "fixtures"


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def writer_at(path, source, **options):
    return SessionWriter(path, source.info, source.calibration, chunk_shots=16, **options)


@pytest.fixture
def path(tmp_path):
    source = CountingSource()
    source.calibration = Calibration(dark=np.arange(20, dtype=np.float32).reshape(4, 5))
    writer = writer_at(tmp_path / "run.labgi", source, notes="λ = 633 nm")
    writer.append(source.shots(0, 50))
    writer.commit()
    writer.close(FinishReason.COMPLETED)
    return writer.path


@settings(max_examples=10)
@given(steps=st.lists(st.tuples(st.integers(0, 40), st.booleans()), max_size=5))
def test_a_reader_sees_exactly_what_was_committed(tmp_path_factory, steps):
    source, appended, committed = CountingSource(), 0, 0
    writer = writer_at(tmp_path_factory.mktemp("growing") / "run.labgi", source)
    session = open_session(writer.path)
    for count, commit in steps:
        writer.append(source.shots(appended, appended + count))
        appended += count
        if commit:
            writer.commit()
            committed = appended
        session.refresh()
        assert (len(session), session.state) == (committed, "recording")
        assert_whole(session)
    plain = zarr.open_group(writer.path, mode="r")
    np.testing.assert_array_equal(plain["frame"][: plain.attrs["shots"]], session.frames[:])
    writer.close(FinishReason.STOPPED)


def test_plain_zarr_reads_a_finished_session(path):
    group, expected = zarr.open_group(path, mode="r"), CountingSource().shots(0, 50)
    np.testing.assert_array_equal(group["frame"][:], expected.channels["frame"], strict=True)
    np.testing.assert_array_equal(group["trigger"][:], expected.trigger)
    assert group[group.attrs["calibrations"][-1]["arrays"]["dark"]][3, 4] == 19
    assert (group.attrs["notes"], group.attrs["simulated"]) == ("λ = 633 nm", True)


def test_the_count_is_replaced_only_after_the_data_is_synced(tmp_path, monkeypatch):
    source = CountingSource()
    writer = writer_at(tmp_path / "run.labgi", source)
    writer.append(source.shots(0, 40))
    synced = {}
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: len(open_session(writer.path))})
    )
    writer.commit()
    files = [*writer.path.glob("*/c.*"), *writer.path.glob("**/zarr.json")]
    assert [synced[file.stat().st_ino] for file in files] == [0] * (4 * 3 + 1 + 6)


@pytest.mark.parametrize("seconds", [0.0, 0.4, 0.9])
def test_a_killed_recording_opens_whole(tmp_path, seconds):
    killed_after(tmp_path / "run.labgi", seconds, 32, 1000)
    assert open_session(tmp_path / "run.labgi").metadata["ended"] is None


@pytest.mark.parametrize("harm", ["missing", "cut short"])
def test_a_lost_chunk_is_reported_and_the_rest_still_reads(path, cli, harm):
    chunk = path / "frame" / "c.1.0.0"
    chunk.unlink() if harm == "missing" else chunk.write_bytes(b"\0" * 10)
    session = open_session(path)
    with pytest.raises(LabgiError, match=f"{harm}; it holds rows 16:32"):
        session.frames[10:20]
    np.testing.assert_array_equal(session.frames[32:], CountingSource().shots(32, 50).channels["frame"])
    for command in (["info", path], ["export", path, "-o", path.with_suffix(".h5")]):
        failed = cli(*command)
        assert failed.status == 1
        assert harm in failed.err
    assert list(path.parent.iterdir()) == [path]


def test_one_changed_bit_is_reported_and_the_other_spans_still_read(tmp_path, cli):
    source = CountingSource()
    source.calibration = Calibration(dark=np.ones((4, 5), np.float32))
    writer = writer_at(tmp_path / "run.labgi", source)
    for start in (0, 10, 20):
        writer.append(source.shots(start, start + 10))
        writer.commit()
    writer.close(FinishReason.COMPLETED)
    table = zarr.open_array(writer.path / "crc-32", mode="r")
    assert table[1, [0, 3]].tolist() == [20, zlib.crc32(source.shots(10, 20).channels["frame"].tobytes())]
    for name, byte in [("frame/c.0.0.0", 12 * 40), ("dark_0/c.0.0", 3)]:
        content = bytearray((writer.path / name).read_bytes())
        content[byte] ^= 1
        (writer.path / name).write_bytes(content)
    session = open_session(writer.path)
    with pytest.raises(LabgiError, match="frame is damaged in shots 10:20"):
        session.frames[19]
    np.testing.assert_array_equal(session.frames[20:], source.shots(20, 30).channels["frame"])
    run = cli("info", writer.path)
    assert run.status == 1 and "shots 10:20" in run.out and "dark_0 has changed" in run.out


@pytest.mark.parametrize("early", ["bucket/c.0", "frame/c.0.0.0", "crc-32/c.0.0"])
def test_a_copy_made_during_a_recording_never_ends_in_zeros(tmp_path, early):
    source = CountingSource()
    writer = writer_at(tmp_path / "run.labgi", source)
    for start in (0, 6):
        as_it_was = (writer.path / early).read_bytes() if start else None
        writer.append(source.shots(start, start + 6))
        writer.commit()
    copy = shutil.copytree(writer.path, tmp_path / "copy.labgi")
    (copy / early).write_bytes(as_it_was)
    session = open_session(copy)
    assert "shots 6:12" in session.damage()[0]
    with pytest.raises(LabgiError, match="shots 6:12"):
        session.measurement().patterns[:]
    np.testing.assert_array_equal(
        session.measurement(slice(6)).buckets, source.shots(0, 6).channels["bucket"]
    )


def test_shots_are_taken_from_the_ring_while_the_session_is_still_being_made(tmp_path, monkeypatch):
    source, sync = CountingSource(capacity=64), os.fsync

    def slow(file):
        if source.ring.written < 320:
            source.emit(32)
            until(lambda: source.ring.fill == 0)
        sync(file)

    monkeypatch.setattr(os, "fsync", slow)
    recorder = Recorder(source, tmp_path / "run.labgi")
    assert source.ring.written > 2 * source.ring.capacity
    until(lambda: recorder.shots == 320)
    source.stop()
    assert recorder.wait(60) and recorder.error is None
    assert_whole(open_session(recorder.path))


def test_settings_changed_before_and_during_a_recording_are_stored(tmp_path, cli):
    source = Acquisition(
        load_rig("simulated-espi").changed({"simulator.shape": [16, 16], "stepping.steps": 1})
    )
    source.stepping = source.stepping.changed(steps=4)
    with source:
        recorder = Recorder(source, tmp_path / "run.labgi")
        until(lambda: recorder.shots)
        changed_at = source.ring.written
        source.bench.settings = source.bench.settings.changed(load_fringes=2.5)
        until(lambda: open_session(recorder.path).metadata["changes"])
    assert recorder.wait(60)
    session = open_session(recorder.path)
    (change,) = session.metadata["changes"]
    assert session.metadata["source"]["settings"]["rig"]["stepping"]["steps"] == 4
    assert change["values"] == {"simulator.load_fringes": 2.5} and change["first_shot"] >= changed_at
    assert session.settings_at(0)["simulator"]["load_fringes"] != 2.5
    assert "simulator.load_fringes = 2.5" in cli("info", recorder.path).out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "newer"),
        ({"shots": 10**15}, "damaged"),
        ({"shots": 51}, "declares 51 shots"),
        ({"channels": ["../other"]}, "damaged"),
        ({"format": "ome"}, "not a labgi session"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_refused(path, change, cause):
    group = json.loads((path / "zarr.json").read_text())
    group["attributes"] |= change
    (path / "zarr.json").write_text(json.dumps(group))
    with pytest.raises(LabgiError, match=cause):
        open_session(path)


def test_a_session_is_never_overwritten(path, cli):
    assert "already exists" in cli("record", "--rig", "simulated", "--shots", 5, "-o", path).err
    with pytest.raises(LabgiError, match="already exists"):
        Recorder(CountingSource(), path)
    assert len(open_session(path)) == 50


@pytest.mark.parametrize("how", ["the reserve is reached", "a write fails"])
def test_a_full_disk_stops_the_run_and_leaves_a_good_session(tmp_path, monkeypatch, how):
    source = CountingSource()
    recorder = Recorder(source, tmp_path / "run.labgi")
    source.emit(30)
    until(lambda: recorder.shots == 30)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if how == "a write fails":
        monkeypatch.setattr(os, "fsync", full)
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=recording.RESERVE_BYTES - 1))
    source.emit(30)
    assert recorder.wait(60)
    session = open_session(recorder.path)
    assert "disk is full" in source.error
    assert f"first {len(session)} shots" in source.error
    assert len(session) >= 30
    assert_whole(session)


def test_a_recorder_that_falls_behind_stops_the_run(tmp_path):
    source = CountingSource(capacity=16)
    source.emit(40)
    assert Recorder(source, tmp_path / "run.labgi").wait(60)
    assert "fell more than 16 shots behind" in source.error
    assert open_session(tmp_path / "run.labgi").state == "failed"


def test_what_is_left_in_the_ring_can_be_saved(tmp_path):
    source = CountingSource(capacity=64)
    source.emit(100)
    source.stop()
    assert Recorder(source, tmp_path / "run.labgi", start=None).wait(60)
    session = open_session(tmp_path / "run.labgi")
    assert len(session) == 64
    assert_whole(session, first=36)


def test_a_calibration_made_while_recording_applies_to_every_shot(tmp_path):
    source, dark = CountingSource(), np.full((4, 5), 3, np.float32)
    recorder = Recorder(source, tmp_path / "run.labgi")
    source.emit(20)
    source.calibration = Calibration(dark=dark)
    until(lambda: len(open_session(recorder.path).metadata["calibrations"]) == 2)
    source.calibration = replace(source.calibration, region=Region(1, 2, 2, 3), bucket_offset=0.5)
    recorder.stop()
    source.emit(20)
    assert recorder.wait(60)
    session, raw = open_session(recorder.path), source.shots(0, 20).channels
    assert (session.fixed_arrays, session.state) == (["dark_1"], "stopped")
    np.testing.assert_array_equal(session.measurement().patterns[:20], raw["frame"][:, 1:3, 2:5] - 3.0)
    np.testing.assert_array_equal(session.measurement().buckets[:20], raw["bucket"] - 0.5)


@pytest.mark.parametrize("suffix", [".h5", ".mat"])
def test_an_export_holds_the_raw_shots_for_other_programs(path, cli, suffix):
    output, expected = path.with_suffix(suffix), CountingSource().shots(0, 50).channels
    assert cli("export", path, "-o", output).status == 0
    assert "already exists" in cli("export", path, "-o", output).err
    assert "replace its input" in cli("export", output, "-o", output, "--overwrite").err
    with h5py.File(output) as file:
        text, frames = file["labgi_metadata"][()], file["patterns"][:]
    np.testing.assert_array_equal(frames if suffix == ".h5" else frames.mT, expected["frame"], strict=True)
    assert (
        json.loads(text if suffix == ".h5" else text.tobytes().decode("utf-16-le"))["notes"] == "λ = 633 nm"
    )


@pytest.mark.parametrize("suffix", [".h5", ".mat"])
@pytest.mark.parametrize("name", ["camera", "slm"])
def test_a_session_and_its_export_give_the_same_measurement(tmp_path, cli, name, suffix):
    path, output = FIXTURES / f"format-1-{name}.labgi", tmp_path / f"run{suffix}"
    assert cli("export", path, "-o", output).status == 0
    assert_same(load_measurement(output, shots=slice(3, None)), load_measurement(path, shots=slice(3, None)))
    assert cli("info", output).out == cli("info", path).out


def assert_same(found, expected):
    assert type(found.patterns) is type(expected.patterns)
    for part in ("patterns", "buckets", "triggers", "monitor", "clipped", "lag"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part), strict=True)
    assert {**found.origin, "input": ""} == {**expected.origin, "input": ""}


def test_a_terminated_export_leaves_no_file(path):
    script = (
        "import os, signal, sys, pathlib, labgi, labgi.files.export as e;"
        "stop = lambda _: signal.raise_signal(signal.SIGTERM);"
        "e.export_session(labgi.open_session(sys.argv[1]), pathlib.Path(sys.argv[2]), progress=stop)"
    )
    run = subprocess.run([sys.executable, "-c", script, path, path.with_suffix(".h5")], capture_output=True)
    assert run.returncode and not run.stderr
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a.h5", "a.mat", "a.csv", "a.pdf", "a.svg", "a.tif"])
def test_a_disk_that_fills_gives_one_message_and_no_file(path, cli, name):
    resource = pytest.importorskip("resource")
    from labgi.files import figures  # noqa: F401  (its first import may write a cache of fonts)

    command = ["export"] if name[2:] in ("h5", "mat", "csv") else ["reconstruct", "--method", "dgi"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, limits[1]))
    try:
        run = cli(*command, path, "-o", path.with_name(name))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert run.status == 1 and run.err.endswith(f"{name} could not be written: File too large.\n")
    assert list(path.parent.iterdir()) == [path]


def test_a_mat_export_has_the_header_of_version_7_3(path, cli):
    from scipy.io.matlab import matfile_version

    cli("export", path, "-o", path.with_suffix(".mat"))
    assert matfile_version(path.with_suffix(".mat")) == (2, 0)


def test_info_and_the_table_of_shots(path, cli):
    facts = json.loads(cli("info", path, "--json").out)
    assert (facts["shots"], facts["lost"], facts["simulated"], facts["state"]) == (50, 8, True, "completed")
    assert "SIMULATED" in cli("info", path).out
    cli("export", path, "-o", path.with_suffix(".csv"))
    table = np.genfromtxt(path.with_suffix(".csv"), delimiter=",", names=True)
    np.testing.assert_array_equal(table["bucket"], np.sin(table["trigger"]))
    assert len(table) == 50


def test_a_long_run_is_summed_in_stretches_with_the_same_result(monkeypatch):
    monkeypatch.setattr(survey, "RESIDENT_VALUES", 100)
    monkeypatch.setattr(correlation, "BLOCK_VALUES", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(survey, "limit_torch", lambda _: None)
    patterns, buckets = np.random.default_rng(0).random((100, 4, 5)), np.sin(np.arange(100))
    image = labgi.reconstruct(patterns, buckets, "gi", lag=0, flaws=False).values
    np.testing.assert_allclose(image, np.tensordot(buckets - buckets.mean(), patterns, 1) / 100, atol=1e-6)


def test_a_recording_waits_out_sharing_violations(tmp_path, sharing_violations):
    sharing_violations(1)
    source = CountingSource()
    source.emit(100)
    source.stop()
    recorder = Recorder(source, tmp_path / "run.labgi")
    assert recorder.wait(30) and recorder.error is None
    session = open_session(recorder.path)
    assert (len(session), session.state) == (100, "stopped")
    assert_whole(session)


SIMULATED = {"driver": "simulated"}
BENCHES = {
    "one camera for both arms": (
        "simulated",
        {"bucket": None, "regions.reference": [0, 0, 16, 16], "regions.bucket": [0, 16, 16, 16]},
    ),
    "two cameras": ("simulated", {"bucket": None, "object_camera": SIMULATED}),
    "a camera, a detector and a monitor": ("simulated", {"bucket.monitor": True}),
    "an SLM, a detector and a monitor": ("simulated-slm", {"bucket.monitor": True}),
    "an SLM and a camera behind the object": ("simulated-slm", {"bucket": None, "object_camera": SIMULATED}),
}


@pytest.mark.parametrize("bench", BENCHES)
def test_a_session_of_any_bench_gives_the_measurement_that_was_live(tmp_path, cli, bench):
    name, changes = BENCHES[bench]
    shape = "patterns.shape" if name == "simulated-slm" else "simulator.shape"
    source = Acquisition(load_rig(name).changed({shape: [16, 16], **changes}))
    source.start(40)
    recorder = Recorder(source, tmp_path / "run.labgi")
    assert recorder.wait(60) and source.wait(10)
    patterns, buckets = source.measurement(source.ring.newest(40))
    found = load_measurement(recorder.path)
    assert np.array_equal(found.patterns, patterns) and np.array_equal(found.buckets, buckets)
    assert (found.monitor is not None) == ("monitor" in bench)
    assert isinstance(found.patterns, BasisPatterns) == ("SLM" in bench)
    for export in (tmp_path / "run.h5", tmp_path / "run.mat"):
        assert cli("export", recorder.path, "-o", export).status == 0
        assert_same(load_measurement(export), found)
