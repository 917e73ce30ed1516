"""Every recipe, by name."""

from importlib import import_module

from labgi_models.training.recipe import Recipe


def find_recipe(name: str) -> Recipe:
    """The recipe called `name`."""
    return {
        r.name: r
        for r in import_module(
            "labgi_models.training."
            + ("fringe_recipes" if name.startswith(("fringe", "fpd")) else "ghost_recipes")
        ).RECIPES
    }[name]
