from labgi.rig import load_rig
from labgi_ui.rig.settings_tree import SettingsTree


def test_the_settings_tree_takes_a_list_of_inputs_and_a_version(qtbot):
    rig, tree = load_rig("vialux-photodiodes"), SettingsTree()
    qtbot.addWidget(tree)
    tree.show_rig(rig)
    edits = {"bucket.channel": '["Dev1/ai0", "Dev1/ai2"]', "bucket.minus_channel": "", "slm.version": "5.0"}
    for path, text in edits.items():
        tree.rows[path].setText(1, text)
    devices = rig.changed(tree.changes()).devices
    assert devices["bucket"].settings.channel == ("Dev1/ai0", "Dev1/ai2")
    assert devices["slm"].settings.version == "5.0"


def test_the_simulator_panel_spoils_a_running_dmd(window, run_rig, until):
    source = run_rig("simulated-dmd", {"patterns.shape": [16, 16], "patterns.set_size": 64})
    editors = window.panels["Simulator"].editors
    editors["room_light"][0].setValue(0.5)
    editors["inverted"][0].click()
    until(lambda: len(shots := source.ring.recent(64, ["bucket"])) and shots.channels["bucket"].max() < -3.9)
