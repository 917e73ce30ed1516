import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labgi.acquisition.ring import OverrunError, Ring
from labgi.data.shots import Shots
from labgi_drivers.channels import Channel


def numbered(start, stop, side=2):
    trigger = np.arange(start, stop)
    return Shots(trigger, trigger / 10, {"frame": np.tile(trigger[:, None, None], (1, side, side))})


def new_ring(capacity, side=2):
    return Ring({"frame": Channel((side, side), "int64")}, capacity)


def assert_whole(shots):
    assert (shots.channels["frame"] == shots.trigger[:, None, None]).all()
    assert (np.diff(shots.trigger) == 1).all()


@given(st.integers(1, 12), st.lists(st.tuples(st.integers(0, 30), st.integers(1, 30)), max_size=20))
def test_a_ring_behaves_like_the_end_of_a_list(capacity, steps):
    ring, written, read = new_ring(capacity), 0, 0
    reader = ring.reader("test")
    for more, wanted in steps:
        ring.write(numbered(written, written + more))
        written += more
        newest = ring.recent(wanted)
        assert newest.trigger.tolist() == list(range(written))[-min(wanted, capacity) :]
        assert_whole(newest)
        if min(wanted, written) > capacity:
            with pytest.raises(OverrunError, match=f"it holds {capacity}"):
                ring.newest(wanted)
        else:
            assert ring.newest(wanted).trigger.tolist() == newest.trigger.tolist()
        assert ring.fill == min(1, (written - read) / capacity)
        if written - read > capacity:
            with pytest.raises(OverrunError, match="The test fell"):
                reader.read(wanted, 0)
        else:
            assert reader.read(wanted, 0).trigger.tolist() == list(range(read, min(written, read + wanted)))
            read = min(written, read + wanted)


def test_a_reader_racing_the_writer_never_sees_a_torn_shot():
    ring, blocks = new_ring(8, side=128), [numbered(3 * n, 3 * n + 3, side=128) for n in range(150)]
    writer = threading.Thread(target=lambda: [ring.write(block) for block in blocks])
    writer.start()
    while writer.is_alive():
        assert_whole(ring.recent(8))
    assert ring.newest(1).trigger == [449]


def test_a_writer_that_can_pause_waits_for_the_slowest_reader():
    ring = new_ring(4)
    with ring.reader("slow") as reader:
        ring.write(numbered(0, 3))
        assert not ring.wait_for_room(2, 0)
        reader.read(1, 0)
        assert ring.wait_for_room(2, 0)
        assert not ring.wait_for_room(4, 0)
    assert ring.wait_for_room(4, 0)


def test_closing_wakes_a_reader_and_leaves_the_rest_readable():
    ring = new_ring(4)
    reader = ring.reader("test")
    ring.write(numbered(0, 2))
    threading.Timer(0.01, ring.close).start()
    assert len(reader.read(10, timeout_s=600, at_least=10)) == 2
    assert reader.finished
