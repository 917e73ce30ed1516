"""`labgi denoise`."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from labgi.cli.terminal import Overwrite, progress_bar
from labgi.data.errors import LabgiError, translated


def denoise(
    images: Annotated[
        list[Path], typer.Argument(help="Pictures, stacks, folders of them, or an ESPI session.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .png, .tif, .npy, .pdf or .svg file; for several, a folder."),
    ],
    method: Annotated[str, typer.Option(help="unet, fpd-cnn, wff or ced.")] = "unet",
    kind: Annotated[str, typer.Option("--format", help="Of the files in an output folder.")] = "png",
    reference: Annotated[
        Path | None, typer.Option(help="The raw frame before the load. The pictures are then raw frames too.")
    ] = None,
    rolling: Annotated[
        int,
        typer.Option(min=0, help="Take raw frames, and renew the reference: it is this many frames before."),
    ] = 0,
    mask: Annotated[Path | None, typer.Option(help="A picture that is black outside the object.")] = None,
    strength: Annotated[float, typer.Option(help="From 0 to 1: the share of the noise to remove.")] = 1.0,
    time_averaged: Annotated[
        bool, typer.Option("--time-averaged", help="Let a vibration's fringes fade away from its nodes.")
    ] = False,
    skeleton: Annotated[bool, typer.Option("--skeleton", help="Also save NAME-skeleton.png.")] = False,
    confidence: Annotated[bool, typer.Option("--confidence", help="Also save NAME-confidence.tif.")] = False,
    weights: Annotated[Path | None, typer.Option(help="Weights from `labgi train`.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Remove the speckle from fringe images. A stack or a session goes frame by frame."""
    from labgi.fringes.denoise_files import Output, open_pairs
    from labgi.fringes.denoising import Denoised, Denoiser
    from labgi.fringes.films import open_film
    from labgi.fringes.methods import METHODS
    from labgi.fringes.wrapped_maps import looks_wrapped
    from labgi_models.compute import find_device

    jobs = _jobs(images, output, kind)
    frames = [each for path in jobs if path.is_dir() for each in path.iterdir()]
    inputs = {path.resolve() for path in (*jobs, *frames, reference, mask) if path}
    denoiser = Denoiser(method, weights, device, strength, time_averaged)
    record = {**denoiser.record(), "reference": reference and reference.name, "mask": mask and mask.name}
    find_device(device)
    if confidence and not METHODS[method].gives_confidence:
        raise LabgiError(f"{method} gives no confidence. Leave out --confidence, or use the method unet.")
    references = open_film([reference], colours=True) if reference else None
    inside = open_film([mask], colours=True).read(0) if mask else None

    written: dict[str, Path] = {}  # each result's input, by a name that ignores case as some disks do

    def denoise_file(source: Path, target: Output, place: int) -> list[Path]:
        pages = open_pairs(source, references, rolling)
        own = replace(denoiser, quick=True) if pages.is_live else denoiser  # for the numbers that were seen
        for each in target.files(pages.count):
            if each.resolve() in inputs:
                raise LabgiError(f"The result would replace the input {each}. Choose another output.")
            if (other := written.setdefault(str(each).lower(), source)) != source:
                raise LabgiError(f"{other} and {source} would both be saved as {each}. Rename one of them.")

        def results() -> Iterator[Denoised]:
            for number in range(pages.count):
                show((place + number / pages.count) / len(jobs), source.name)
                name = f"{source}, page {number + 1}" if pages.count > 1 else str(source)
                noisy, before = pages.read(number)
                if not number and before is None and looks_wrapped(noisy):
                    print(
                        f"{source} looks like a wrapped phase map: use `labgi phase --wrapped`.",
                        file=sys.stderr,
                    )
                try:
                    result = own.run(noisy, before, inside)
                except LabgiError as error:
                    raise LabgiError(f"{name}: {error}") from error
                for notice in result.notices:
                    print(f"{name}: {notice}", file=sys.stderr)
                yield result

        target.save(
            results(), pages.count, {"input": source.name, **record, "quick": own.quick, **pages.record}
        )
        return replace(target, with_skeleton=False, with_confidence=False).files(pages.count)

    failures = []
    with progress_bar("Denoising") as show:
        for number, (source, target) in enumerate(jobs.items()):
            try:
                with translated():
                    saved = denoise_file(source, Output(target, skeleton, confidence, overwrite), number)
            except LabgiError as error:
                if len(jobs) == 1:
                    raise
                failures.append(str(error))
    if done := len(jobs) - len(failures):
        if len(jobs) > 1:
            print(f"Denoised {done} of {len(jobs)} into {output}")
        else:
            print(f"Saved {saved[0]}" + (f" to {saved[-1].name}" if len(saved) > 1 else ""))
    if failures:
        raise LabgiError("\n  ".join([f"{len(failures)} of {len(jobs)} files failed:", *failures]))


def _jobs(images: list[Path], output: Path, kind: str) -> dict[Path, Path]:
    """Where each picture's result goes."""
    from labgi.files.destinations import destinations
    from labgi.files.images import READ_SUFFIXES, list_images
    from labgi.sessions.layout import SUFFIX, is_session

    if len(images) == 1 and images[0].is_dir() and output.suffix.lower() in (".tif", ".tiff"):
        return {images[0]: output}  # a folder of frames becomes one film
    listed = (list_images(path) if path.is_dir() and not is_session(path) else [path] for path in images)
    sources = list(dict.fromkeys(each for paths in listed for each in paths))
    if not sources:
        raise LabgiError(f"There are no pictures in {images[0]}. Give PNG, TIFF, BMP, JPEG or NPY files.")
    stems = {
        path: path.stem if path.suffix.lower() in (*READ_SUFFIXES, SUFFIX) else path.name for path in sources
    }
    counts = Counter(stem.lower() for stem in stems.values())
    # a.png and a.tif would both become a.png.
    names = {path: stem if counts[stem.lower()] == 1 else path.name for path, stem in stems.items()}
    one_file = len(images) == 1 and sources == images and bool(output.suffix)
    return destinations(names, output, kind, one_file)
