"""spyrit's and deepinv's Hadamard operators on one image. It runs in the peers' own environment.

python basis_peers.py IMAGE.npy COUNT

Each peer is given the true gain and offset, and its operator is built before the clock starts.
"""

import statistics
import sys
import timeit
from collections.abc import Callable

import deepinv
import numpy as np
import torch
from spyrit.core.meas import HadamSplit2d


@torch.no_grad()
def main(source: str, count: str) -> None:
    """Print each peer's time and PSNR."""
    truth, shots = torch.from_numpy(np.load(source))[None, None], int(count)
    side = truth.shape[-1]
    rank = -torch.arange(side)[:, None] - torch.arange(side)
    spyrit = HadamSplit2d(side, shots, order=rank.float())
    camera = deepinv.physics.SinglePixelCamera(shots, (1, side, side), ordering="zig_zag")
    values, buckets = spyrit.measure_H(truth), camera(truth)
    solver = deepinv.optim.optim_builder(
        "FISTA",
        prior=deepinv.optim.TVPrior(n_it_max=20),
        data_fidelity=deepinv.optim.L2(),
        params_algo={"stepsize": 1.0, "lambda": 0.005, "a": 3},
        max_iter=100,
    )
    peers: dict[str, Callable[[], torch.Tensor]] = {
        "spyrit, plain inverse": lambda: spyrit.fast_pinv(values),
        "deepinv, plain inverse": lambda: camera.A_dagger(buckets),
        "deepinv, TV by 100 steps": lambda: solver(buckets, camera),
    }
    for name, peer in peers.items():
        psnr = -10 * (peer().view_as(truth).clamp(0, 1) - truth).square().mean().log10()
        time_ms = 1e3 * statistics.median(timeit.repeat(peer, number=1, repeat=3))
        print(f"{shots} of {side}², {name}: {time_ms:.1f} ms, {psnr:.2f} dB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
