"""`labgi train`."""

from pathlib import Path
from typing import Annotated

import typer

RECORDED_VALUES = 1 << 28  # of speckle held in memory


def train(
    recipe: Annotated[str | None, typer.Argument(help="Leave it out to list the recipes.")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A folder; a run that is in it resumes.")
    ] = Path("runs"),
    images: Annotated[
        Path | None, typer.Option(help="Your objects: an idx file, or a folder of pictures.")
    ] = None,
    speckle: Annotated[Path | None, typer.Option(help="A session whose patterns to train on.")] = None,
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
    job = Job(find_device(device), seed, images=images, speckle=frames)
    print(loop.train(chosen, job, output, steps, start_from))
