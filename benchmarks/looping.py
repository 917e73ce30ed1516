"""A source that costs next to nothing, for measuring everything downstream of the devices."""

from labgi.acquisition.run import Acquisition
from labgi.rig import load_rig


def looping_source(
    shape: tuple[int, int] = (128, 128), rate_hz: float = 2500.0, loop_shots: int = 2048
) -> Acquisition:
    """The simulated rig, repeating shots that it renders once. Threads and pairing are the real ones."""
    changes = {
        "simulator.shape": list(shape),
        "simulator.loop_shots": loop_shots,
        "simulator.brightness": rate_hz / 5000,
        "timing.rate_hz": rate_hz,
        "timing.exposure_us": 5e5 / rate_hz,
        "timing.timeout_s": 30.0,  # the shots are rendered at the first pulse
        "camera.max_rate_hz": rate_hz,
        "bucket.gain_v": 4e4 / rate_hz,
    }
    return Acquisition(load_rig("simulated").changed(changes))
