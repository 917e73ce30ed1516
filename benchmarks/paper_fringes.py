"""The fringe paper's tables and figures beside its own values, and the scores on both protocols."""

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
from labgi_models.fringe.protocols import (
    PROTOCOLS,
    eight_bit,
    exposed,
    pairs,
    paper_fringes,
    paper_speckle,
    speckle_frames,
    uneven_beam,
)
from labgi_models.fringe.wff import wff
from labgi_models.optics.interferograms import ideal_fringes, uniform
from labgi_models.scoring import fitted, mean_score, score
from labgi_models.training.fringe_recipes import RECIPES, VALIDATION_SEED
from labgi_models.training.loop import train
from labgi_models.training.recipe import Job
from labgi_models.weights import shipped

TEST_SEED = 2020  # neither training nor validation uses it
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
    "wff": (wff, {"sigma_px": (8, 10, 14, 20, 28), "threshold": (2.5, 3.0, 3.5)}),
    "ced": (ced, {"steps": (10, 20, 40), "broad_frequency": (0.01, 0.02, 0.035, 0.07)}),
}


def scored(denoiser, examples):
    """The raw and the fitted mean scores."""
    results = [(np.asarray(denoiser(noisy)), clean) for noisy, clean in examples]
    raw = mean_score(score(result, clean) for result, clean in results)
    return raw, mean_score(score(fitted(result, clean), clean) for result, clean in results)


def tuned(name, source):
    """A baseline with the settings that give the least error on validation images, as in the paper."""
    function, grid = GRIDS[name]
    examples = pairs(source, 4, VALIDATION_SEED)

    def run(settings, noisy):
        return full_scale(function(noisy[None] / noisy.mean(), **settings)[0]).clamp(0, 1)

    candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    best = min(candidates, key=lambda settings: scored(partial(run, settings), examples)[1].mae)
    return partial(run, best), ", ".join(f"{key} {value}" for key, value in best.items())


def beside(ours, theirs, digits):
    return f"{ours:.{digits}f}" + ("" if theirs is None else f" ({theirs})")


def table_1(count):
    for protocol, source in PROTOCOLS.items():
        examples = pairs(source, count, TEST_SEED)
        denoisers = [(name, name, partial(labgi.denoise, method=name)) for name in ORDER]
        for name in GRIDS:
            denoiser, settings = tuned(name, source)
            denoisers.append((f"{name}, tuned: {settings}", name, denoiser))
        rows = []
        for label, name, denoiser in denoisers:
            raw, fit = scored(denoiser, examples)
            paper = TABLE_1.get(name) if source is paper_fringes else None
            ours = (raw.psnr, raw.ssim, 255 * raw.mae, seconds(partial(denoiser, examples[0].noisy), 0.2))
            cells = map(beside, ours, paper or [None] * 4, (2, 3, 2, 3))
            rows.append((label, *cells, f"{fit.psnr:.2f}", f"{fit.ssim:.3f}"))
        header = ("method", "PSNR", "SSIM", "MAE, 0–255", "s", "fitted PSNR", "fitted SSIM")
        table(f"Fringe Table 1: {count} of {protocol}; the paper's in brackets", header, rows)


def without_fringes(count):
    """Speckle under an uneven beam, as one frame and as a difference, with the same phase everywhere."""
    generator, flat = torch.Generator().manual_seed(TEST_SEED), torch.ones(256, 256)
    for grain in (1.2, 2, 3, 3.75, 5, 8):
        results = []
        for number in range(count):
            light = torch.cat(speckle_frames(flat * uniform(generator, 1, 3), grain, 0.95, generator))
            before, after = exposed(light * uneven_beam(flat.shape, generator), 50, 2, generator)
            results.append(labgi.denoise(before if number % 2 else (after - before).abs()))
        smudged = sum(result.min() < 0.6 * np.median(result) for result in results)
        lined = sum(skeleton(result).any() for result in results)
        yield grain, float(np.median([result.std() for result in results])), smudged, lined


def table_2():
    rows = []
    for (name, shape), paper in TABLE_2.items():
        noisy = pairs(paper_fringes, 1, TEST_SEED, shape)[0].noisy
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
    examples = pairs(paper_fringes, 10, TEST_SEED)
    slopes = [np.hypot(*np.gradient(clean.numpy())) for _, clean in examples]
    chosen = {6: np.argmax([s.std() / s.mean() for s in slopes]), 7: np.argmax([s.mean() for s in slopes])}
    for number, index in chosen.items():
        noisy, clean = (each.numpy() for each in examples[index])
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
        scores = [scored(denoiser, pairs(source, count, TEST_SEED))[0] for source in PROTOCOLS.values()]
        yield recipe.name, *(f"{each.psnr:.2f} / {each.ssim:.3f}" for each in scores)


def main(folder: Path = Path("figures"), count: int = 10, with_ablation: bool = False) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    table_1(count)
    header = ("grain, px", "median deviation", "with a dark smudge", "with a skeleton line")
    table(f"unet on {count} images without fringes", header, without_fringes(count))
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
