import pytest
import torch

import labgi
from labgi_models.fringe.protocols import pairs, paper_fringes
from labgi_models.scoring import score
from labgi_models.training.fringe_recipes import RECIPES
from labgi_models.training.loop import train
from labgi_models.training.recipe import Job

NAMED = {recipe.name: recipe for recipe in RECIPES}


def test_a_small_fpd_cnn_learns_and_its_weights_denoise(tmp_path):
    weights = train(NAMED["fpd-cnn-small-leaky"], Job(torch.device("cpu")), tmp_path, steps=40)
    ((noisy, clean),) = pairs(paper_fringes, 1, 77)
    assert score(labgi.denoise(noisy, "fpd-cnn", weights), clean).psnr > score(noisy / 255, clean).psnr + 6
    with pytest.raises(labgi.LabgiError, match="Use the method fpd-cnn"):
        labgi.denoise(noisy, "unet", weights)


def test_a_unet_step_reaches_the_weights():
    lesson = NAMED["fringe-unet"].prepare(Job(torch.device("cpu")))
    lesson.loss(lesson.network, 1).backward()
    assert all(torch.isfinite(weight.grad).all() for weight in lesson.network.parameters())
    assert lesson.network.head.weight.grad.any()


def test_the_papers_schedule_is_35_epochs_of_adam():
    recipe = NAMED["fpd-cnn-paper"]
    assert (recipe.steps, recipe.optimiser, recipe.learning_rate) == (126_000, "adam", 1e-3)
    seen = []
    recipe.prepare(Job(torch.device("cpu"))).loss(lambda batch: seen.append(batch.shape) or batch, 0)
    assert seen == [(64, 1, 80, 80)]
