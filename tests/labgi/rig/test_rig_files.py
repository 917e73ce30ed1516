import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labgi import LabgiError
from labgi.acquisition.run import Acquisition
from labgi.rig import load_rig, parse_rig, rig_names

SLM = '[slm]\ndriver = "simulated"\n[bucket]\ndriver = "simulated"\n'


@pytest.mark.parametrize("name", rig_names())
def test_every_shipped_rig_loads_and_survives_saving(name):
    rig = load_rig(name)
    assert rig.simulated == name.startswith("simulated")
    assert json.dumps(parse_rig(rig.to_toml(rig.folder), folder=rig.folder).tables()) == json.dumps(
        rig.tables()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[timing]\nrate_Hz = 5", r"Unknown key in \[timing\]: 'rate_Hz'. Did you mean 'rate_hz'\?"),
        ('[camera]\ndriver = "simulated"\nbitdepth = 8', "Did you mean 'bit_depth'"),
        ('[camrea]\ndriver = "simulated"', "Did you mean 'camera'"),
        ('[camera]\ndriver = "nidaq"', "Choose from: genicam, micro-manager, simulated"),
        ("[camera]\nbit_depth = 8", "with a driver"),
        ("timing = 5", "must be a table"),
        ("[timing]\nrate_hz = -1", "rate_hz = -1: .*greater than 0"),
        ("[timing]\nrate_hz = nan", "rate_hz = nan"),
        ("[timing]\nrate_hz = true", "rate_hz = True"),
        ('[camera]\ndriver = "simulated"\nbit_depth = 40', "bit_depth = 40"),
        ("[simulator]\nshape = [100000, 100000]", "shape = 100000"),
        ("[timing]\nrate_hz = 2,5", "not valid TOML.*line 2"),
        ('[simulator]\nobject = "C:\\Users\\a.png"', "single quotes"),
        (SLM + '[patterns]\nmode = "far-field"\nkind = "hadamard"', "do not suit far-field"),
        (SLM + '[patterns]\nfile = "absent.npy"', "absent.npy"),
        ('[patterns]\nkind = "binary"', r"with an \[slm\]"),
    ],
)
def test_a_mistake_is_named_with_its_cure(text, message):
    with pytest.raises(LabgiError, match=message):
        Acquisition(parse_rig(text))


VALUES = st.integers() | st.floats() | st.text(max_size=5) | st.booleans()
PATHS = [f"{table}.{key}" for table, keys in load_rig("simulated-slm").tables().items() for key in keys]


@given(st.dictionaries(st.sampled_from(PATHS), VALUES | st.lists(VALUES, max_size=4), max_size=2))
def test_any_value_is_accepted_or_refused_with_a_message(changes):
    try:
        tables = load_rig("simulated-slm").changed(changes).tables()
    except LabgiError as error:
        assert str(error).endswith((".", "?"))
    else:
        json.dumps(tables, allow_nan=False)


def test_a_file_saved_by_notepad_finds_its_stack_beside_it(tmp_path):
    stack = np.random.default_rng(0).integers(0, 256, (5, 8, 8), np.uint8)
    np.save(tmp_path / "mine.npy", stack)
    path = tmp_path / "my rig.toml"
    path.write_text(SLM + '[patterns]\nfile = "mine.npy"  # 8 µm', encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(Acquisition(load_rig(path)).sequence.levels(range(5)), stack)


def test_a_rig_that_is_not_there_is_named(tmp_path):
    with pytest.raises(LabgiError, match="Did you mean 'simulated'"):
        load_rig("simualted")
    with pytest.raises(LabgiError, match="There is no rig file"):
        load_rig(tmp_path / "rig.toml")


def test_a_rig_saved_in_another_folder_still_finds_its_files(tmp_path):
    stack = np.random.default_rng(0).integers(0, 256, (5, 8, 8), np.uint8)
    np.save(tmp_path / "mine.npy", stack)
    text = SLM + '[patterns]\nfile = "mine.npy"\n[camera]\ndriver = "genicam"\nproducer = "maker.cti"'
    rig, elsewhere = parse_rig(text, folder=tmp_path), tmp_path / "elsewhere"
    saved = parse_rig(rig.to_toml(elsewhere), folder=elsewhere)
    np.testing.assert_array_equal(Acquisition(saved).sequence.levels(range(5)), stack)
    assert saved.devices["camera"].settings.producer == tmp_path / "maker.cti"
    assert '"mine.npy"' in rig.to_toml(tmp_path)
