"""Every recipe, by name."""

from labgi_models.errors import ModelError
from labgi_models.training import fringe_recipes, ghost_recipes
from labgi_models.training.recipe import Recipe

RECIPES = {recipe.name: recipe for recipe in (*ghost_recipes.RECIPES, *fringe_recipes.RECIPES)}


def find_recipe(name: str) -> Recipe:
    """The recipe called `name`."""
    if name not in RECIPES:
        raise ModelError(f"There is no recipe {name!r}. Choose one of {', '.join(RECIPES)}.")
    return RECIPES[name]
