"""`python -m labgi_models.training RECIPE`: training on a machine that has only the models' needs."""

import argparse
import sys
from pathlib import Path

from labgi_models.compute import find_device
from labgi_models.errors import ModelError
from labgi_models.training.loop import train
from labgi_models.training.recipe import Job
from labgi_models.training.recipes import find_recipe


def main() -> None:
    """Train one recipe."""
    parser = argparse.ArgumentParser(prog="python -m labgi_models.training", description=main.__doc__)
    parser.add_argument("recipe")
    parser.add_argument("-o", "--output", type=Path, default=Path("runs"), help="folder; a run in it resumes")
    parser.add_argument("--steps", type=int, help="instead of the recipe's")
    parser.add_argument("--images", type=Path, help="an idx file, or a folder of pictures")
    parser.add_argument("--start-from", type=Path, help="weights to begin with")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    try:
        job = Job(find_device(given.device), given.seed, images=given.images)
        print(train(find_recipe(given.recipe), job, given.output, given.steps, given.start_from))
    except (ModelError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
