"""Speed and memory of the fringe denoisers and of phase measurement."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.signal import fftconvolve
from skimage.restoration import unwrap_phase

import labgi
from benchmarks.measure import command, seconds, table
from labgi.fringes.geometry import Geometry
from labgi.fringes.methods import METHODS, network_for
from labgi.fringes.phase import phase_from_steps
from labgi_models.fringe.levels import levelled
from labgi_models.fringe.noise_models import bench_frames, bench_fringes, examples, lens_frames, paper_fringes
from labgi_models.scoring import fitted, score
from labgi_models.weights import shipped


def wff_in_scipy(image, sigma=10, highest=1.3, threshold=3):
    """Kemao's loop: two convolutions for each band of one half of the spectrum."""
    offsets = np.arange(-3 * sigma, 3 * sigma + 1)
    window = np.exp(-(offsets[:, None] ** 2 + offsets**2) / (2 * sigma**2))
    window /= np.linalg.norm(window)
    noise = np.diff(image).std() / np.sqrt(2)
    bands = np.arange(-round(highest * sigma), round(highest * sigma) + 1) / sigma
    result = np.zeros(image.shape)
    for down in bands:
        for across in bands[bands >= 0]:
            wave = window * np.exp(1j * (down * offsets[:, None] + across * offsets))
            spectrum = fftconvolve(image, wave, "same")
            spectrum[np.abs(spectrum) < threshold * noise] = 0
            result += (2 if across else 1) * fftconvolve(spectrum, wave, "same").real
    return result / (2 * np.pi * sigma) ** 2


def denoisers():
    noisy, clean = (each.numpy() for each in examples(paper_fringes, 1, 0)[0][:2])
    large = np.tile(noisy, (4, 4))
    for name in METHODS:
        run = partial(labgi.denoise, method=name)
        large_ms = "not run" if name == "fpd-cnn" else 1000 * seconds(partial(run, large), 0.5)
        yield (
            name,
            1000 * seconds(partial(run, noisy), 1.5),
            large_ms,
            score(fitted(run(noisy), clean), clean).psnr,
        )
    frames = examples(lens_frames, 1, 0)[0]
    after, before = frames.noisy.numpy(), frames.reference.numpy()
    both = [partial(labgi.denoise, np.tile(after, (n, n)), reference=np.tile(before, (n, n))) for n in (1, 4)]
    yield "unet, two frames", 1000 * seconds(both[0], 1.5), 1000 * seconds(both[1], 0.5), ""
    network = network_for("fpd-cnn", shipped("fpd-cnn"), torch.device("cpu"))
    image = levelled(torch.tensor(noisy))
    yield "fpd-cnn in float32", 1000 * seconds(partial(network, image[None, None]), 2), "not run", ""
    start = time.perf_counter()
    result = wff_in_scipy(noisy.astype(float))
    elapsed_ms = 1000 * (time.perf_counter() - start)
    yield (
        "wff, a SciPy loop over the bands, one threshold",
        elapsed_ms,
        "not run",
        score(fitted(result, clean), clean).psnr,
    )


def phase():
    geometry, steps = Geometry(632.8, 0, 0), tuple(1.1 * np.pi / 2 * np.arange(4))
    for side in (512, 1024):
        frames = bench_frames((side, side), torch.Generator().manual_seed(0), steps)
        before, after = (each.numpy().astype(np.uint8) for each in frames[:2])

        def measure(before=before, after=after):
            return phase_from_steps(after, before).unwrap().displacement(geometry)

        wrapped = phase_from_steps(after, before).phase_rad
        error_nm = 1000 * float(np.nanstd(measure() - frames[2].numpy() * geometry.per_radian))
        yield side, 1000 * seconds(measure), 1000 * seconds(partial(unwrap_phase, wrapped)), error_nm


def commands(folder):
    noisy = examples(bench_fringes, 1, 0)[0].noisy.numpy().astype(np.uint8)
    (folder / "many").mkdir()
    for number in range(100):
        Image.fromarray(noisy).save(folder / "many" / f"{number}.png")
    yield "denoise, 100 of 256×256", *command("denoise", folder / "many", "-o", folder / "clean")


def main() -> None:
    table("labgi.denoise", ("method", "256×256 ms", "1024×1024 ms", "fitted PSNR"), denoisers())
    table("Four speckle frames to displacement", ("side", "ms", "unwrap_phase alone ms", "error nm"), phase())
    with tempfile.TemporaryDirectory() as folder:
        table("The command line", ("command", "s", "peak MB"), commands(Path(folder)))


if __name__ == "__main__":
    main()
