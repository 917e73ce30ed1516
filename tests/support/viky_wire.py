"""The exposure output that the GenTL simulator lacks."""

import numpy as np
from harvesters.core import ImageAcquirer

from support.wires import Pulse


def wire_up(ni, weights, patch=setattr):
    """Pulse the card once for each exposure, with a bucket of the frame's pixels times `weights`.

    It works below the driver, from the producer's own buffers. A frame that the producer drops gives 0 V.
    """
    fetch, start, buckets, last = ImageAcquirer.try_fetch, ImageAcquirer.start, {}, [0]

    def started(self):
        last[0] = 0
        start(self)

    def fetched(self, **options):
        if (buffer := fetch(self, **options)) is not None:
            pixels = np.frombuffer(buffer.raw_buffer, np.uint8, weights.size)
            buckets.clear()
            buckets[buffer.frame_id] = pixels @ weights.ravel()
            for number in range(last[0] + 1, buffer.frame_id + 1):
                ni.wires.send("/Dev1/PFI0", Pulse(number, 0.0))
            last[0] = buffer.frame_id
        return buffer

    ni.volts = lambda pulse: buckets.get(pulse.number, 0.0)
    patch(ImageAcquirer, "start", started)
    patch(ImageAcquirer, "try_fetch", fetched)
