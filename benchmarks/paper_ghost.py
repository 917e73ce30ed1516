"""The ghost imaging paper's Table 1 and Figs. 3, 4, 5 and 7, beside its own values."""

from pathlib import Path

import numpy as np

import labgi
from benchmarks.ghost_accuracy import cell, measured_speckle
from benchmarks.measure import table
from benchmarks.paper_fringes import save_sheet
from benchmarks.protocols import Array, Case, cases, centre_of, moving, test_images
from labgi_models.scoring import score

NETWORKS = ("dncnn", "unet", "gfnn", "unrolled")
# The paper does not say which images it used, so each row takes the first of its class in the test set.
TABLE_1 = {  # set, image, and the paper's (PSNR, SSIM) for GI, DnCNN, U-Net and GFNN
    "digit 1": ("digits", 2, ((5.40, 0.018), (14.75, 0.191), (18.90, 0.766), (21.35, 0.908))),
    "digit 3": ("digits", 18, ((6.11, 0.023), (14.05, 0.174), (15.17, 0.715), (18.54, 0.827))),
    "shoe": ("fashion", 9, ((6.88, 0.035), (13.32, 0.133), (15.38, 0.543), (16.65, 0.617))),
    "trousers": ("fashion", 2, ((7.94, 0.042), (13.44, 0.129), (19.69, 0.692), (16.62, 0.509))),
}
SPEED, BASES = 0.15, (0, 150, 299)
Tile = tuple[str, Array]


def _tile(label: str, image: Array, truth: Array) -> Tile:
    return f"{label}\n{cell(*score(image, truth)[:2])}", image


def _static(folder: Path) -> None:
    sheet, rows = [], []
    for name, (prior, number, published) in TABLE_1.items():
        ((patterns, buckets, truth),) = cases(test_images(prior, number + 1)[-1:], 128)
        images = {"gi": labgi.reconstruct(patterns, buckets, "gi").image}
        images |= {method: labgi.reconstruct(patterns, buckets, method, prior).image for method in NETWORKS}
        sheet.append([(name, truth), *(_tile(method, image, truth) for method, image in images.items())])
        rows.append((f"{name}, paper", *(cell(*pair) for pair in published), ""))
        rows.append((f"{name}, labgi", *(cell(*score(image, truth)[:2]) for image in images.values())))
    table("Table 1: raw PSNR / SSIM", ("image", "gi", *NETWORKS), rows)
    save_sheet(folder / "ghost-fig4.png", sheet)


def _merging(folder: Path, seven: Array) -> None:
    ((patterns, buckets, _),) = cases([seven], 4500, "speckle", degrees_per_shot=0.02)
    motion = labgi.reconstruct(patterns, buckets, "dgi", motion="rotation").motion or "none"
    parts = [slice(start, start + 1500) for start in (0, 1500, 3000)]
    within = [
        (f"(c) step 1, BGF {n + 1}", labgi.reconstruct(patterns[p], buckets[p], "dgi", motion=motion).image)
        for n, p in enumerate(parts)
    ]
    across = [
        (
            f"(d) step 2, on BGF {n + 1}",
            labgi.reconstruct(patterns, buckets, "dgi", motion=motion, base_shot=p.start).image,
        )
        for n, p in enumerate(parts)
    ]
    blurred = ("(b) no FMA", labgi.reconstruct(patterns, buckets, "dgi").image)
    save_sheet(
        folder / "ghost-fig3.png",
        [[("(a) object", seven), *within], [blurred, *across]],
    )


def _merged(case: Case, method: str, base: int) -> tuple[Array, Array]:
    image = labgi.reconstruct(case.patterns, case.buckets, method, "digits", "rotation", base_shot=base).image
    return image, moving(case.truth, np.array([SPEED * base]), centre_of(0, 64, 0))[0]


def _turning(folder: Path, seven: Array) -> None:
    (simulated,) = cases([seven], 300, degrees_per_shot=SPEED)
    plain = [("gi", labgi.reconstruct(*simulated[:2], "gi").image)]
    plain += [(f"{m}, no FMA", labgi.reconstruct(*simulated[:2], m, "digits").image) for m in NETWORKS[:2]]
    merged = [
        [_tile(f"{m}, FMA to shot {b}", *_merged(simulated, m, b)) for b in BASES] for m in NETWORKS[2:]
    ]
    save_sheet(folder / "ghost-fig5.png", [plain, *merged])

    frames = measured_speckle()[:300]
    buckets = np.einsum("nij,nij->n", frames, moving(seven, SPEED * np.arange(300), centre_of(0, 64, 0)))
    sheet, rows = [], [("paper, `gfnn`", cell(21.97, 0.893), "", "")]
    for method in NETWORKS[2:]:
        pairs = [_merged(Case(frames, buckets, seven), method, base) for base in BASES]
        sheet.append(
            [_tile(f"{method}, FMA to shot {b}", *pair) for b, pair in zip(BASES, pairs, strict=True)]
        )
        rows.append((f"labgi, `{method}`", *(cell(*score(*pair)[:2]) for pair in pairs)))
    table("Fig. 7: raw PSNR / SSIM", ("", *(f"at shot {base}" for base in BASES)), rows)
    save_sheet(folder / "ghost-fig7.png", sheet)


def main(folder: Path) -> None:
    """Print the tables, and draw the figures into a folder."""
    (seven,) = test_images("digits", 1)
    _static(folder)
    _merging(folder, seven)
    _turning(folder, seven)
