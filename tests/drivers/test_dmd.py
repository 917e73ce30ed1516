"""The DMDs and the photon counter, through the acquisition, with the light worked out from the mirrors."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labgi import LabgiError
from labgi.acquisition.run import Acquisition
from labgi_drivers.dmd.mirrors import dithered
from labgi_drivers.dmd.vialux import VialuxDmd, VialuxSettings, installed_versions
from labgi_drivers.errors import DeviceError
from labgi_drivers.protocols import Timing
from labgi_models.optics.patterns import PatternSequence
from support.hardware import completed, failure, wait_until
from support.rigs import example
from support.wires import OBJECT, Projector

SMALL = {"patterns__shape": [16, 16], "timing__rate_hz": 1000, "timing__exposure_us": 40}
TIMING = Timing(rate_hz=20_000, exposure_us=30)


@given(st.integers(1, 20))
def test_a_dithered_cell_has_its_grey_to_within_one_mirror(size):
    levels = np.random.default_rng(size).permutation(256).astype(np.uint8).reshape(16, 16)
    lit = dithered(levels, size).reshape(16, size, 16, size).sum((1, 3))
    assert np.abs(lit - levels / 255 * size**2).max() <= max(1, size**2 / 255)
    assert lit[levels == 0] == 0 and lit[levels == 255] == size**2


def test_single_mirrors_give_the_grey_over_their_neighbourhood():
    levels = np.arange(256, dtype=np.uint8)[:, None, None] * np.ones((16, 16), np.uint8)
    np.testing.assert_allclose(dithered(levels, 1).mean((1, 2)), np.arange(256) / 255, atol=1 / 255)


@pytest.mark.parametrize("shape", [(768, 1024), (1050, 1400), (1080, 1920)])
def test_each_cell_lands_on_its_own_mirrors(alp, wires, closed_later, shape):
    alp.shape, seen = shape, []
    wires.listeners["/Dev1/PFI0"].append(lambda pulse: pulse.number < 3 and seen.append(alp.mirrors(pulse)))
    dmd = closed_later(VialuxDmd(VialuxSettings(macro_pixel=3, centre=(100, 301), serial="1234")))
    assert dmd.open(TIMING).rate_hz == 20_000
    patterns = np.random.default_rng(0).integers(0, 2, (3, 4, 6), np.uint8)
    dmd.load(255 * patterns)
    dmd.start()
    wait_until(lambda: len(seen) == 3)
    expected = np.zeros((3, *shape))
    expected[:, 94:106, 292:310] = np.kron(patterns, np.ones((3, 3)))
    np.testing.assert_array_equal(seen, expected)


@pytest.fixture
def vialux(ni, alp):
    def light(pulse):
        return (alp.mirrors(pulse)[336:432:6, 464:560:6] * OBJECT).sum() / OBJECT.sum()

    ni.volts, ni.others = light, lambda pulse: (1 - light(pulse), 0, 0)
    return example("vialux-photodiodes", ni, **SMALL, patterns__set_size=64)


def test_two_outputs_stay_paired_with_their_patterns_through_a_lost_trigger(alp, vialux):
    alp.lost = {70, 71, 150}
    run, shots = completed(vialux, 200)
    patterns, buckets = run.measurement(shots)
    np.testing.assert_allclose(buckets, (patterns * OBJECT).sum((1, 2)) / OBJECT.sum(), atol=1e-9)
    assert set(range(203)) - set(shots.trigger.tolist()) == alp.lost


@pytest.mark.parametrize(("fault", "message"), [("stall", "Nothing came"), ("unplug", "has been removed")])
def test_a_vialux_that_stalls_or_vanishes_is_named_and_starts_again(alp, vialux, fault, message):
    def spoil():
        alp.projector.silent, alp.unplugged = True, fault == "unplug"

    assert message in failure(vialux.changed({"timing.timeout_s": 0.5}), spoil)
    alp.unplugged = False
    assert completed(vialux, 20)[0].status.lost == 0 and not alp.allocated


def test_what_a_vialux_cannot_do_is_named(alp, vialux):
    with pytest.raises(LabgiError, match="reaches 22,727 patterns a second"):
        Acquisition(vialux.changed({"timing.rate_hz": 25_000, "timing.exposure_us": 20})).start()
    with pytest.raises(LabgiError, match="has not been found"):
        Acquisition(vialux.changed({"slm.serial": 99})).start()
    alp.memory = 50
    with pytest.raises(LabgiError, match="at most 49 patterns"):
        Acquisition(vialux).start()


def test_missing_software_is_named(tmp_path, monkeypatch):
    with pytest.raises(DeviceError, match="Install the API"):
        VialuxDmd(VialuxSettings(library=tmp_path)).open(TIMING)
    monkeypatch.setitem(sys.modules, "ALP4", None)
    with pytest.raises(DeviceError, match="pip install ALP4lib"):
        installed_versions()


@pytest.fixture
def own_software(ni):
    """`rig(cycle_start)` is the example, under a DMD that repeats 200 patterns."""
    light = (PatternSequence("hadamard", (16, 16)).intensity(range(200)) * OBJECT).sum((1, 2)) / OBJECT.sum()
    ni.volts = lambda pulse: light[pulse.number % 200]
    ni.others = lambda pulse: (3.3 * (pulse.number % 200 < 2), 0, 0)

    def rig(cycle_start):
        changes = {
            "slm__cycle_start": cycle_start,
            "patterns__set_size": 200,
            **SMALL,
            "timing__rate_hz": 2000,
        }
        return example(
            "dmd-photodiode", ni, **changes, **{"bucket__sync_channel": None} if cycle_start == "data" else {}
        )

    return rig


def assert_paired(run, shots):
    patterns, buckets = run.measurement(shots)
    np.testing.assert_allclose(buckets, (patterns * OBJECT).sum((1, 2)) / OBJECT.sum(), atol=1e-6)


@pytest.mark.parametrize("cycle_start", ["sync", "data"])
def test_a_running_dmd_is_joined_in_mid_cycle_and_again_after_any_loss(ni, wires, own_software, cycle_start):
    lost = set()
    with Projector(wires, 2000, first=77, lost=lost), Acquisition(own_software(cycle_start)) as run:
        wait_until(lambda: run.status.shots)
        wires.listeners["/Dev1/PFI0"].append(lambda pulse: lost or lost.add(pulse.number + 5))
        for gaps in (1, 2):
            wait_until(lambda: len(run.status.gaps) == gaps)  # noqa: B023
            before = run.status.shots
            wait_until(lambda: run.status.shots > before)  # noqa: B023
            if gaps == 1:
                ni.overflow()
    assert_paired(run, run.ring.recent(10**5))
    assert "trigger was lost" in run.status.gaps[0].reason and not any(gap.kept for gap in run.status.gaps)


def test_a_dmd_that_stops_is_named_and_the_rig_starts_again(wires, own_software):
    rig = own_software("sync")
    with Projector(wires, 2000) as dmd:
        assert "Nothing came" in failure(
            rig.changed({"timing.timeout_s": 0.5}), lambda: setattr(dmd, "silent", True)
        )
        dmd.silent = False
        assert_paired(*completed(rig, 200))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bucket.sync_channel": None}, "Wire its sync output"),
        ({"clock": {"driver": "simulated"}}, "itself the shot clock"),
        ({"slm.cycle_start": "data", "patterns.kind": "raster"}, "no raster"),
    ],
)
def test_a_rig_that_cannot_find_its_cycle_is_refused(own_software, changes, message):
    with pytest.raises(LabgiError, match=message):
        Acquisition(own_software("sync").changed(changes)).start()


@pytest.mark.parametrize(("fault", "message"), [("stall", "Nothing came"), ("unplug", "removed or reset")])
def test_a_photon_counter_that_stalls_or_vanishes_is_named_and_starts_again(ni, alp, vialux, fault, message):
    ni.photons = lambda pulse, seconds: round(ni.volts(pulse) * OBJECT.sum())
    counter = {"driver": "nidaq-counter", "server": ni.address, "trigger_terminal": "/Dev1/PFI0"}
    rig = vialux.changed({"bucket": counter, "patterns.balanced": False, "bucket.timestamp_counter": "ctr0"})

    def spoil():
        alp.projector.silent, ni.unplugged = True, fault == "unplug"

    assert message in failure(rig.changed({"timing.timeout_s": 0.5}), spoil)
    ni.unplugged, alp.lost = False, {30}
    run, shots = completed(rig, 100)
    patterns, photons = run.measurement(shots)
    np.testing.assert_array_equal(photons, (patterns * OBJECT).sum((1, 2)))
