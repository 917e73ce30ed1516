"""The fringe paper's tables and figures beside its own values, and the scores on every noise model."""

import argparse
import csv
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import labgi
from benchmarks.measure import seconds, table
from labgi.fringes.denoising import skeleton
from labgi_models.compute import find_device
from labgi_models.fringe.ced import ced
from labgi_models.fringe.levels import full_scale
from labgi_models.fringe.noise_models import (
    Example,
    bench_fringes,
    eight_bit,
    examples,
    exposed,
    lens_frames,
    lens_fringes,
    paper_fringes,
    paper_speckle,
    speckle_frames,
    uneven_beam,
)
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.wff import wff
from labgi_models.optics.interferograms import UNKNOWN_VARIANCE, ideal_fringes, random_plane, uniform
from labgi_models.scoring import fitted, mean_score, score
from labgi_models.training.fringe_recipes import RECIPES, VALIDATION_SEED
from labgi_models.training.loop import train
from labgi_models.training.recipe import Job
from labgi_models.weights import shipped

TEST_SEED = 2020  # neither training nor validation uses it
PROTOCOLS = {"paper-fringes": paper_fringes, "bench-fringes": bench_fringes, "lens-fringes": lens_fringes}
ORDER = ("wff", "ced", "fpd-cnn", "unet")
TABLE_1 = {  # PSNR, SSIM, MAE, seconds
    "wff": (15.13, 0.684, 30.863, 222.17),
    "ced": (12.22, 0.554, 42.944, 2.29),
    "fpd-cnn": (27.88, 0.972, 7.642, 0.57),
}
TABLE_2 = {  # seconds of WFF, CED and FPD-CNN
    ("Fig. 8", (105, 140)): (21.71, 1.38, 0.21),
    ("Fig. 9", (233, 311)): (119.37, 7.62, 0.60),
    ("Fig. 10", (210, 310)): (23.12, 8.23, 0.46),
    ("Fig. 11", (210, 310)): (159.64, 12.76, 0.58),
}
FIG_3_MEANS = (185.33, 97.37, 53.18, 34.25)
GRIDS = {
    "Gaussian": (gaussian_blur, {"sigma_px": (1, 1.5, 2, 3, 4, 5, 6, 8)}),
    "wff": (wff, {"sigma_px": (8, 10, 14, 20, 28), "threshold": (2.5, 3.0, 3.5, 4.5)}),
    "ced": (ced, {"steps": (10, 20, 40), "broad_frequency": (0.01, 0.02, 0.035, 0.07)}),
}


def scored(denoiser, cases):
    """The raw and the fitted mean scores."""
    results = [(np.asarray(denoiser(case.noisy)), case.clean) for case in cases]
    raw = mean_score(score(result, clean) for result, clean in results)
    return raw, mean_score(score(fitted(result, clean), clean) for result, clean in results)


def tuned(name, source):
    """A baseline with the settings that give the best fitted PSNR on validation images."""
    function, grid = GRIDS[name]
    cases = examples(source, 12, VALIDATION_SEED)

    def run(settings, noisy):
        return full_scale(function(noisy[None] / noisy.mean(), **settings)[0]).clamp(0, 1)

    candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    best = max(candidates, key=lambda settings: scored(partial(run, settings), cases)[1].psnr)
    return partial(run, best), ", ".join(f"{key} {value}" for key, value in best.items())


def beside(ours, theirs, digits):
    return f"{ours:.{digits}f}" + ("" if theirs is None else f" ({theirs})")


def table_1(count):
    for protocol, source in PROTOCOLS.items():
        cases = examples(source, count, TEST_SEED)
        denoisers = [(name, name, partial(labgi.denoise, method=name)) for name in ORDER]
        for name in GRIDS:
            denoiser, settings = tuned(name, source)
            denoisers.append((f"{name}, tuned: {settings}", name, denoiser))
        rows = []
        for label, name, denoiser in denoisers:
            raw, fit = scored(denoiser, cases)
            paper = TABLE_1.get(name) if source is paper_fringes else None
            ours = (raw.psnr, raw.ssim, 255 * raw.mae, seconds(partial(denoiser, cases[0].noisy), 0.2))
            cells = map(beside, ours, paper or [None] * 4, (2, 3, 2, 3))
            rows.append((label, *cells, f"{fit.psnr:.2f}", f"{fit.ssim:.3f}"))
        header = ("method", "PSNR", "SSIM", "MAE, 0–255", "s", "fitted PSNR", "fitted SSIM")
        table(f"Fringe Table 1: {count} of {protocol}; the paper's in brackets", header, rows)


def frames_and_confidence(count):
    """unet on the same lens-fringes fields as one picture and as two frames, and on bench-fringes."""
    frames = examples(lens_frames, count, TEST_SEED)
    inputs = {
        "bench-fringes": examples(bench_fringes, count, TEST_SEED),
        "lens-fringes": [Example((case.noisy - case.reference).abs(), case.clean) for case in frames],
        "lens-fringes, two frames": frames,
    }
    for name, cases in inputs.items():
        results = [labgi.denoise(case.noisy, reference=case.reference, full_output=True) for case in cases]
        mean = mean_score(
            score(result.fringes, case.clean) for result, case in zip(results, cases, strict=True)
        )
        squared = (
            np.stack([r.fringes - case.clean.numpy() for r, case in zip(results, cases, strict=True)]) ** 2
        )
        unsure = np.stack([result.unsure for result in results])
        expected = np.mean([(1 - result.confidence) * UNKNOWN_VARIANCE for result in results])
        yield (
            name,
            f"{mean.psnr:.2f}",
            f"{mean.ssim:.3f}",
            f"{unsure.mean():.2%}",
            f"{squared[~unsure].mean() / squared[unsure].mean():.3f}" if unsure.any() else "",
            f"{squared.mean() / expected:.2f}",
            f"{np.mean([result.filtered for result in results]):.2%}",
        )


def camera_frames(phase, grain, generator, beam=1.0):
    light = speckle_frames(phase, grain, 0.95, generator, through_lens=True)[:, 0]
    return exposed(light * beam, 50, 2, generator)


def without_fringes(count):
    """Speckle, as one frame and as a difference, with the same phase everywhere. Half have an uneven beam."""
    generator, flat = torch.Generator().manual_seed(TEST_SEED), torch.ones(256, 256)
    for grain in (1.2, 2, 3, 4, 5, 6.5, 8):
        results = []
        for number in range(count):
            beam = uneven_beam(flat.shape, generator) if number % 4 > 1 else 1.0
            before, after = camera_frames(flat * uniform(generator, 1, 3), grain, generator, beam)
            results.append(labgi.denoise(before if number % 2 else (after - before).abs()))
        spreads = [float(result.std()) for result in results]
        yield (
            grain,
            max(spreads),
            sum(spread > 0.06 for spread in spreads),
            sum(skeleton(r).any() for r in results),
        )


def blisters(count):
    """How much of a Gaussian blister of 2 rad survives, on fringes of 40 px and with grains of 2.5 px."""
    generator, axis = torch.Generator().manual_seed(TEST_SEED), torch.arange(256.0)
    for width_px in (4, 6, 9, 14):
        kept = []
        for number in range(count):
            phase = random_plane((256, 256), generator) * 256 * 2 * np.pi / 40
            down, across = (((axis - uniform(generator, 64, 192)) / width_px) ** 2 for _ in range(2))
            flawed = phase + 2 * torch.exp(-(down[:, None] + across) / 2)
            change = (ideal_fringes(flawed) - ideal_fringes(phase)).numpy()
            results = []
            for each in (phase, flawed):  # the same speckle, with and without the blister
                before, after = camera_frames(each, 2.5, torch.Generator().manual_seed(number))
                results.append(
                    [labgi.denoise((after - before).abs()), labgi.denoise(after, reference=before)]
                )
            kept.append(((np.subtract(results[1], results[0])) * change).sum((1, 2)) / (change**2).sum())
        yield (
            width_px,
            *(f"{np.median(each):.2f} ({np.quantile(each, 0.1):.2f})" for each in np.transpose(kept)),
        )


def table_2():
    rows = []
    for (name, shape), paper in TABLE_2.items():
        noisy = examples(paper_fringes, 1, TEST_SEED, shape)[0].noisy
        times = [seconds(partial(labgi.denoise, noisy, method), 0.1) for method in ORDER]
        rows.append((f"{name}, {shape[1]}×{shape[0]}", *map(beside, times, (*paper, None), [3] * 4)))
    table("Fringe Table 2: seconds on generated images of the paper's sizes", ("image", *ORDER), rows)


def save_sheet(path, rows):
    """Rows of (title, image in 0..1)."""
    figure = Figure(figsize=(2.3 * len(rows[0]), 2.55 * len(rows)), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(len(rows), len(rows[0])).flat, chain(*rows), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def figure_3(folder):
    i, j = torch.meshgrid(torch.arange(400.0), torch.arange(400.0), indexing="ij")
    phase = 10 * torch.exp(-((i - 110) ** 2) / 50000) + 180 * torch.exp(-((j - 10) ** 2) / 50000) - np.pi
    generator = torch.Generator().manual_seed(TEST_SEED)
    images = {"clean": 255 * ideal_fringes(phase)}
    images |= {f"λ = {mean}": eight_bit(paper_speckle(phase, 45, mean, generator)) for mean in (0, 5, 10)}
    means = [
        beside(image[:, 99].mean(), paper, 2)
        for image, paper in zip(images.values(), FIG_3_MEANS, strict=True)
    ]
    table("Fringe Fig. 3: the mean of column 100", list(images), [means])
    save_sheet(folder / "fringe-fig3.png", [[(name, image / 255) for name, image in images.items()]])


def figure_4(folder):
    with shipped("fpd-cnn").with_suffix(".csv").open(encoding="utf-8") as file:
        curve = list(csv.DictReader(file))
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    measures = (("psnr", "PSNR (dB)", 1), ("ssim", "SSIM", 1), ("mae", "MAE, 0–255", 255))
    for axes, (key, label, scale), paper in zip(
        figure.subplots(1, 3), measures, TABLE_1["fpd-cnn"], strict=False
    ):
        axes.plot(
            [int(row["step"]) for row in curve],
            [scale * float(row[f"paper {key}"]) for row in curve],
            label="validation",
        )
        axes.axhline(paper, color="grey", linestyle="--", label="the paper's Table 1")
        axes.set(xlabel="Training step", ylabel=label)
    axes.legend()
    figure.savefig(folder / "fringe-fig4.png", dpi=100)


def figures_6_and_7(folder):
    """Fig. 6 has fringes of very uneven density, and Fig. 7 has dense ones throughout."""
    cases = examples(paper_fringes, 10, TEST_SEED)
    slopes = [np.hypot(*np.gradient(case.clean.numpy())) for case in cases]
    chosen = {6: np.argmax([s.std() / s.mean() for s in slopes]), 7: np.argmax([s.mean() for s in slopes])}
    for number, index in chosen.items():
        noisy, clean = (each.numpy() for each in cases[index][:2])
        results = {name: labgi.denoise(noisy, name) for name in ORDER}
        top = [("noisy", noisy / 255)] + [
            (f"{n}, {score(r, clean).psnr:.1f} dB", r) for n, r in results.items()
        ]
        lines = [("skeleton", ~skeleton(result)) for result in results.values()]
        save_sheet(folder / f"fringe-fig{number}.png", [top, [("truth", clean), *lines]])


def ablation(folder, count):
    """Section 4.2, with 16 filters to a layer. The runs are kept in `folder`, and resume."""
    for recipe in (each for each in RECIPES if each.name.startswith("fpd-cnn-small")):
        weights = train(recipe, Job(find_device()), folder)
        denoiser = partial(labgi.denoise, method="fpd-cnn", weights=weights)
        scores = [scored(denoiser, examples(source, count, TEST_SEED))[0] for source in PROTOCOLS.values()]
        yield recipe.name, *(f"{each.psnr:.2f} / {each.ssim:.3f}" for each in scores)


def main(folder: Path = Path("figures"), count: int = 10, with_ablation: bool = False) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    table_1(count)
    header = (
        "input",
        "PSNR",
        "SSIM",
        "unsure",
        "squared error, sure / unsure",
        "found / expected",
        "filtered",
    )
    table(f"unet's confidence on {count} images", header, frames_and_confidence(count))
    header = ("σ, px", "one picture", "two frames")
    table(f"The share of {count} blisters that is kept: median (worst tenth)", header, blisters(count))
    header = ("grain, px", "largest deviation", "with one over 0.06", "with a skeleton line")
    table(f"unet on {2 * count} images without fringes", header, without_fringes(2 * count))
    table_2()
    for draw in (figure_3, figure_4, figures_6_and_7):
        draw(folder)
    if with_ablation:
        table("Leaky ReLU against ReLU: PSNR / SSIM", ("recipe", *PROTOCOLS), list(ablation(folder, count)))
    print(f"\nThe fringe figures are in {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("figures"))
    parser.add_argument("--count", type=int, default=10, help="test images; the paper has 10")
    parser.add_argument("--ablation", action="store_true", help="also train the two small networks")
    given = parser.parse_args()
    main(given.output, given.count, given.ablation)
