"""Speed and memory of the fringe denoisers and of phase measurement."""

import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.signal import fftconvolve
from skimage.restoration import unwrap_phase

import labgi
from benchmarks.measure import command, peak_memory_mb, seconds, table
from labgi.fringes.geometry import Geometry
from labgi.fringes.methods import METHODS, network_for
from labgi.fringes.phase import phase_from_steps
from labgi_models.fringe.levels import levelled
from labgi_models.fringe.noise_models import (
    bench_frames,
    bench_fringes,
    examples,
    exposed,
    lens_frames,
    paper_fringes,
    uneven_beam,
)
from labgi_models.optics.interferograms import (
    decorrelated,
    imaged,
    interfere,
    random_surface,
    rough_surface,
    surface_shape,
    uniform,
)
from labgi_models.scoring import fitted, score
from labgi_models.weights import shipped

NORMAL = Geometry(632.8, 0, 0)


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
    geometry, steps = NORMAL, tuple(1.1 * np.pi / 2 * np.arange(4))
    for side in (512, 1024):
        frames = bench_frames((side, side), torch.Generator().manual_seed(0), steps)
        before, after = (each.numpy().astype(np.uint8) for each in frames[:2])

        def measure(before=before, after=after):
            return phase_from_steps(after, before).unwrap().displacement(geometry)

        wrapped = phase_from_steps(after, before).phase_rad
        error_nm = 1000 * float(np.nanstd(measure() - frames[2].numpy() * geometry.per_radian))
        yield side, 1000 * seconds(measure), 1000 * seconds(partial(unwrap_phase, wrapped)), error_nm


def growing_load(side, seed):
    """A reference and 50 states of bench-fringes' speckle, to 4 µm with no fixed point; and the phases."""
    generator, shape = torch.Generator().manual_seed(seed), (side, side)
    grain, kept = uniform(generator, 1.5, 3.5), uniform(generator, 0.85, 1) ** (1 / 50)
    surface = random_surface(shape, generator)
    phase = (1 + 3 * (surface - surface.min()) / (surface.max() - surface.min())) / NORMAL.per_radian
    rough, other = rough_surface(2, surface_shape(shape, grain), generator)
    beam, reference = uneven_beam(shape, generator) / 2, imaged(other, 0 * phase, grain)
    level, noise = uniform(generator, 30, 70), uniform(generator, 0.5, 3)
    steps, states = 1.1 * torch.pi / 2 * torch.arange(4.0)[:, None, None], []
    for number in range(51):
        light = interfere(imaged(rough, phase * number / 50, grain), reference, steps) * beam
        states.append(exposed(light, level, noise, generator).numpy().astype(np.uint8))
        rough = decorrelated(rough, rough_surface(1, rough.shape, generator)[0], kept)
    return states, phase.numpy() * np.arange(1, 51, dtype=np.float32)[:, None, None] / 50


def series_accuracy(count=10):
    for seed in range(count):
        (before, *states), truth = growing_load(256, seed)
        found = labgi.phase_series(states, before)
        error_nm = 1000 * NORMAL.per_radian * np.abs(found.phase_rad - truth)
        rms_nm, kept = float(np.sqrt(np.nanmean(error_nm[-1] ** 2))), float(np.isfinite(error_nm[-1]).mean())
        yield seed, rms_nm, float(np.nanmax(error_nm)), 100 * kept, len(found.renewals)


def series_speed(counts=(100, 1000)):
    """The load rises and falls again and again."""
    states, _ = growing_load(512, 0)
    for count in counts:
        start, processor = time.perf_counter(), time.process_time()
        with peak_memory_mb() as peak:
            labgi.phase_series(states[50 - abs(number % 100 - 50)] for number in range(count)).displacement(
                NORMAL
            )
        yield count, count / (time.perf_counter() - start), count / (time.process_time() - processor), peak[0]


def single_pictures(count=50, first_seed=1000):
    """Wrong is over λ/20 RMS, up to sign and offset."""
    outcomes, errors_nm, kept, start = Counter(), [], [], time.process_time()
    for seed in range(first_seed, first_seed + count):
        before, after, truth = bench_frames(
            (256, 256), torch.Generator().manual_seed(seed), through_lens=True
        )
        try:
            found = labgi.phase_from_fringes((after - before)[0].abs().numpy(), "hill").unwrap()
        except labgi.LabgiError:
            outcomes["flagged"] += 1
            continue
        error_nm = (
            1000
            * NORMAL.per_radian
            * min(np.nanstd(found.phase_rad + sign * truth.numpy()) for sign in (1, -1))
        )
        errors_nm.append(error_nm)
        kept.append(1 - found.unreliable.mean())
        is_right = error_nm < NORMAL.wavelength_nm / 20 and kept[-1] > 0.5
        outcomes["right" if is_right else "flagged" if len(found.notices) > 1 else "wrong"] += 1
    each_s = (time.process_time() - start) / count
    counts = (outcomes[name] for name in ("right", "flagged", "wrong"))
    yield *counts, float(np.median(errors_nm)), 100 * float(np.mean(kept)), each_s


def commands(folder):
    noisy = examples(bench_fringes, 1, 0)[0].noisy.numpy().astype(np.uint8)
    (folder / "many").mkdir()
    for number in range(100):
        Image.fromarray(noisy).save(folder / "many" / f"{number}.png")
    yield "denoise, 100 of 256×256", *command("denoise", folder / "many", "-o", folder / "clean")


def main() -> None:
    table("labgi.denoise", ("method", "256×256 ms", "1024×1024 ms", "fitted PSNR"), denoisers())
    table("Four speckle frames to displacement", ("side", "ms", "unwrap_phase alone ms", "error nm"), phase())
    table("50 states up to 4 µm", ("seed", "RMS nm", "worst nm", "reliable %", "renewals"), series_accuracy())
    table("A series of 512×512", ("states", "a second", "a processor second", "peak MB"), series_speed())
    header = ("right", "flagged", "wrong", "median nm", "reliable %", "s each")
    table("Single pictures of closed fringes", header, single_pictures())
    with tempfile.TemporaryDirectory() as folder:
        table("The command line", ("command", "s", "peak MB"), commands(Path(folder)))


if __name__ == "__main__":
    main()
