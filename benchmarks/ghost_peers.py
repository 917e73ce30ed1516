"""spyrit's Tikhonov and deepinv's TV on the cases in an .npz file. It runs in the peers' own environment.

Each peer is given the true gain and offset, and has new patterns for every image.
"""

import sys
import time
from functools import partial

import deepinv
import numpy as np
import torch
from spyrit.core.inverse import Tikhonov
from spyrit.core.meas import Linear


def main(source: str, target: str) -> None:
    """Write each peer's images and times."""
    given = {name: torch.from_numpy(array) for name, array in np.load(source).items()}
    training = given["training"].flatten(1)
    mean, covariance = training.mean(0), training.T.cov()

    def spyrit(matrix: torch.Tensor, buckets: torch.Tensor) -> torch.Tensor:
        solver = Tikhonov(Linear(matrix, meas_shape=(64, 64)), covariance, reshape_output=False)
        return mean + solver(buckets - matrix @ mean, 1e-2 * torch.eye(len(matrix)))

    def total_variation(steps: int, matrix: torch.Tensor, buckets: torch.Tensor) -> torch.Tensor:
        matrix, buckets = matrix - matrix.mean(0), buckets - buckets.mean()
        norm = matrix.norm() / len(matrix) ** 0.5 * 1.2
        matrix, buckets = matrix / norm, buckets / norm
        physics = deepinv.physics.LinearPhysics(
            A=lambda x: x.flatten(1) @ matrix.T, A_adjoint=lambda y: (y @ matrix).view(-1, 1, 64, 64)
        )
        solver = deepinv.optim.optim_builder(
            "FISTA",
            prior=deepinv.optim.TVPrior(n_it_max=20),
            data_fidelity=deepinv.optim.L2(),
            params_algo={"stepsize": 1.0, "lambda": 0.01, "a": 3},
            max_iter=steps,
        )
        return solver(buckets[None], physics)

    results = {}
    deepinv_runs = {f"deepinv TV, {steps} steps": partial(total_variation, steps) for steps in (100, 300)}
    for name, peer in {"spyrit Tikhonov": spyrit, **deepinv_runs}.items():
        images, times = [], []
        for patterns, truth in zip(given["patterns"], given["truths"], strict=True):
            matrix = patterns.flatten(1)
            buckets, start = matrix @ truth.flatten(), time.perf_counter()
            with torch.no_grad():
                images.append(peer(matrix, buckets).view(64, 64).numpy())
            times.append(time.perf_counter() - start)
        results |= {name: np.array(images), f"{name}_s": np.array(times)}
    np.savez(target, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
