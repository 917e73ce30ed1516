def test_the_simulator_panel_spoils_a_running_dmd(window, run_rig, until):
    source = run_rig("simulated-dmd", {"patterns.shape": [16, 16], "patterns.set_size": 64})
    editors = window.panels["Simulator"].editors
    editors["room_light"][0].setValue(0.5)
    editors["inverted"][0].click()
    until(lambda: len(shots := source.ring.recent(64, ["bucket"])) and shots.channels["bucket"].max() < -3.9)
