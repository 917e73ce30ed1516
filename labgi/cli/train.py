"""`labgi train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labgi.cli.terminal import RigChanges
from labgi.data.errors import LabgiError

if TYPE_CHECKING:
    from torch import Tensor

    from labgi_models.optics.bases import BasisPatterns

RECORDED_VALUES = 1 << 28  # of patterns held in memory


def train(
    recipe: Annotated[str | None, typer.Argument(help="Leave it out to list the recipes.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A folder; a run that is in it resumes.")
    ] = Path("runs"),
    images: Annotated[
        Path | None, typer.Option(help="Your objects: an idx file, or a folder of pictures.")
    ] = None,
    speckle: Annotated[Path | None, typer.Option(help="A session whose patterns to train on.")] = None,
    rig: Annotated[str | None, typer.Option(help="A rig whose fixed set of patterns to train on.")] = None,
    changes: RigChanges = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Instead of the recipe's.")] = None,
    start_from: Annotated[Path | None, typer.Option(help="Weights to begin with.")] = None,
    seed: int = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Train a network, and write its weights, model card and validation curve."""
    import numpy as np
    import torch

    from labgi.ghost.loading import load_measurement
    from labgi_models.compute import find_device
    from labgi_models.training import loop
    from labgi_models.training.recipe import Job
    from labgi_models.training.recipes import RECIPES, find_recipe

    if recipe is None:
        for entry in RECIPES.values():
            print(f"{entry.name:24} {entry.steps:7} steps")
        return
    chosen, frames = find_recipe(recipe), None
    if speckle:
        patterns = load_measurement(speckle).patterns
        count = RECORDED_VALUES // (patterns.shape[1] * patterns.shape[2])
        frames = torch.from_numpy(np.array(patterns[:count], np.float32))
    if speckle and rig:
        raise LabgiError("Give --speckle or --rig, not both.")
    fixed = _fixed_patterns(rig, changes) if rig else None
    job = Job(find_device(device), seed, images=images, speckle=frames, patterns=fixed)
    print(loop.train(chosen, job, output, steps, start_from))


def _fixed_patterns(rig: str, changes: list[str] | None) -> "Tensor | BasisPatterns":
    """One set of the rig's patterns as a method meets them, which is with each inverse subtracted."""
    import numpy as np
    import torch

    from labgi.acquisition.run import Acquisition
    from labgi.rig import load_rig, parse_changes

    sequence = Acquisition(load_rig(rig, parse_changes(changes or ()))).sequence
    if sequence is None or sequence.period is None:
        raise LabgiError(
            f"The rig {rig} shows no fixed set of patterns. In [patterns], choose a basis or a file, or give "
            "random patterns a set_size and set_repeats = 0. For speckle, record some and use --speckle."
        )
    numbers = np.arange(0, sequence.period, 1 + sequence.paired)
    if (basis := sequence.basis(numbers)) is not None:
        return basis
    if len(numbers) * np.prod(sequence.image_shape) > RECORDED_VALUES:
        raise LabgiError(
            f"The rig's {len(numbers):,} patterns pass the limit of 2²⁸ pixel values for training."
        )
    return torch.from_numpy(sequence.intensity(numbers))
