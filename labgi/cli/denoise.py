"""`labgi denoise`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.terminal import Overwrite, progress_bar
from labgi.data.errors import LabgiError, translated


def denoise(
    images: Annotated[list[Path], typer.Argument(help="Pictures, or folders of them.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .png, .tif, .npy, .pdf or .svg file; for several, a folder."),
    ],
    method: Annotated[str, typer.Option(help="unet, fpd-cnn, wff or ced.")] = "unet",
    kind: Annotated[str, typer.Option("--format", help="Of the files in an output folder.")] = "png",
    skeleton: Annotated[bool, typer.Option("--skeleton", help="Also save NAME-skeleton.png.")] = False,
    weights: Annotated[Path | None, typer.Option(help="Weights from `labgi train`.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Remove the speckle from fringe images."""
    from labgi.files.images import check_image_output, read_image
    from labgi.fringes import denoising
    from labgi.fringes.phase_files import looks_wrapped
    from labgi.fringes.saving import save_fringes, skeleton_path
    from labgi_models.compute import find_device

    jobs = _jobs(images, output, kind)
    inputs = {source.resolve() for source in jobs}
    record = denoising.provenance(method, weights)
    find_device(device)

    def denoise_file(source: Path, target: Path) -> None:
        for each in [target, skeleton_path(target)][: 1 + skeleton]:
            if each.resolve() in inputs:
                raise LabgiError(f"The result would replace the input {each}. Choose another output.")
            check_image_output(each, overwrite)
        noisy = read_image(source)
        if looks_wrapped(noisy):
            print(f"{source} looks like a wrapped phase map: use `labgi phase --wrapped`.", file=sys.stderr)
        clean = denoising.denoise(noisy, method, weights, device)
        lines = denoising.skeleton(clean) if skeleton else None
        save_fringes(target, clean, lines, {"input": source.name, **record}, overwrite)

    failures = []
    with progress_bar("Denoising") as show:
        for number, (source, target) in enumerate(jobs.items()):
            show(number / len(jobs), source.name)
            try:
                with translated():
                    denoise_file(source, target)
            except LabgiError as error:
                if len(jobs) == 1:
                    raise
                failures.append(str(error))
    if done := len(jobs) - len(failures):
        print(f"Denoised {done} of {len(jobs)} into {output}" if len(jobs) > 1 else f"Saved {target}")
    if failures:
        raise LabgiError("\n  ".join([f"{len(failures)} of {len(jobs)} files failed:", *failures]))


def _jobs(images: list[Path], output: Path, kind: str) -> dict[Path, Path]:
    """Where each picture's result goes."""
    from labgi.files.destinations import destinations
    from labgi.files.images import READ_SUFFIXES, list_images

    sources = list(
        dict.fromkeys(p for path in images for p in (list_images(path) if path.is_dir() else [path]))
    )
    if not sources:
        raise LabgiError(f"There are no pictures in {images[0]}. Give PNG, TIFF, BMP, JPEG or NPY files.")
    stems = {path: path.stem if path.suffix.lower() in READ_SUFFIXES else path.name for path in sources}
    counts = Counter(stem.lower() for stem in stems.values())
    # a.png and a.tif would both become a.png.
    names = {path: stem if counts[stem.lower()] == 1 else path.name for path, stem in stems.items()}
    one_file = len(images) == 1 and not images[0].is_dir() and bool(output.suffix)
    return destinations(names, output, kind, one_file)
