import pytest

from labgi.acquisition.run import Acquisition
from labgi.doctor.new_rig import BENCHES, Found, new_rig
from labgi.rig import load_rig, rig_names
from labgi.rig.settings import settings_of
from labgi.rig.simulating import simulated
from labgi_drivers.table import DRIVERS
from labgi_ui.rig.form import RigForm


@pytest.fixture
def form(qtbot, themed):
    form = RigForm()
    qtbot.addWidget(form)
    form.show()
    return form


def test_every_shipped_rig_shows_with_no_edits_and_every_key_of_a_driver_has_help(form):
    for name in rig_names():
        form.show_rig(load_rig(name))
        assert form.changes() == {}
    keys = [
        each for drivers in DRIVERS.values() for d in drivers for each in settings_of(d.settings).values()
    ]
    assert [each.name for each in keys if not each.key.help] == []


def test_each_type_is_read_as_people_type_it(form):
    form.show_rig(rig := load_rig("vialux-photodiodes"))
    typed = {"bucket.channel": "Dev1/ai0, Dev1/ai2", "bucket.minus_channel": "", "bucket.range_v": "-2, 2"}
    for key, text in (typed | {"patterns.shape": "64 x 32", "slm.serial": "0123"}).items():
        form.editor(key).setText(text)
    form.editor("slm.version").setCurrentText("5.0")
    changed = rig.changed(form.changes())
    bucket, slm = (changed.devices[role].settings for role in ("bucket", "slm"))
    assert (bucket.channel, bucket.minus_channel, bucket.range_v) == (("Dev1/ai0", "Dev1/ai2"), None, (-2, 2))
    assert (slm.version, slm.serial) == ("5.0", "0123")
    assert changed.patterns.sequence().period == 64 * 32 // 16  # the same share of a smaller basis


def test_only_the_keys_that_apply_are_shown_and_kept(form):
    form.show_rig(rig := load_rig("vialux-photodiodes"))
    assert form.editor("patterns.sampling_ratio").text() == "6.25 %"
    assert form.editor("patterns.seed").isHidden() and form.editor("timing.timeout_s").isHidden()
    form.editor("patterns.kind").setCurrentText("binary")
    form.editor("bucket.trigger").setCurrentText("software")
    assert form.editor("patterns.order").isHidden() and not form.editor("patterns.seed").isHidden()
    form.drivers["slm"].setCurrentText("screen")
    form.editor("slm.settle_ms").setValue(90)
    document = rig.changed(form.changes()).document
    assert document["slm"] == {"driver": "screen", "settle_ms": 90}
    assert not {"order", "set_size", "sampling_ratio"} & document["patterns"].keys()
    assert "trigger_terminal" not in document["bucket"]


def test_a_new_rig_names_the_devices_that_were_found():
    found = Found({"NI card": {"PXI2": "6363"}, "GenICam camera": {"41": "A", "42": "B"}})
    rig = new_rig("two-cameras", "mine", found)
    assert [rig.devices[role].settings.serial for role in ("camera", "object_camera")] == ["41", "42"]
    assert rig.devices["clock"].settings.terminal == "/PXI2/PFI12"
    assert (found.missing("two-cameras"), found.missing("vialux-photodiodes")) == ([], ["ViALUX library"])


@pytest.mark.parametrize("bench", BENCHES)
def test_every_kind_of_bench_runs_simulated(bench):
    source = Acquisition(simulated(new_rig(bench, "mine", Found())))
    source.start(1)
    assert source.wait(60)
    assert (source.status.shots, source.status.message, source.info.simulated) == (1, "", True)
