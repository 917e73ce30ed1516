import zlib
from types import SimpleNamespace

import pytest
import torch

import labgi
from labgi.fringes.methods import network_for
from labgi_models.fringe.noise_models import examples, paper_fringes
from labgi_models.fringe.unet import FringeUNet
from labgi_models.scoring import score
from labgi_models.training.fringe_recipes import RECIPES
from labgi_models.training.loop import train
from labgi_models.training.recipe import Job
from labgi_models.weights import Card, save_weights

NAMED = {recipe.name: recipe for recipe in RECIPES}


def test_a_small_fpd_cnn_learns_and_its_weights_denoise(tmp_path):
    weights = train(NAMED["fpd-cnn-small-leaky"], Job(torch.device("cpu")), tmp_path, steps=40)
    noisy, clean = examples(paper_fringes, 1, 77)[0][:2]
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


def test_weights_of_release_0_1_keep_their_meaning(tmp_path):
    """The expected values are those of that release's network, which had these layers and settings."""
    tensors = FringeUNet().state_dict()
    tensors["stem.weight"] = tensors["stem.weight"][:, :6]
    older = {}
    for name, values in tensors.items():
        if not name.startswith(("frame_stem", "last", "gauges")):
            waves = torch.sin(torch.arange(values.numel()).double() ** 1.5 + zlib.crc32(name.encode()) % 7)
            older[name] = (waves / values[0].numel() ** 0.5 / 2).view(values.shape).float()
    settings = {"widths": [32, 80, 96, 96], "roughness": True, "context": True}
    path = tmp_path / "mine.safetensors"
    save_weights(
        path, SimpleNamespace(state_dict=lambda: older), Card("mine", "fringe-unet", settings, "", "")
    )
    opened = network_for("unet", path, torch.device("cpu"))
    result = opened(torch.arange(1600.0).view(1, 1, 40, 40).sin() + 1)
    assert result[0, 0, ::13, 7].tolist() == pytest.approx([0.4382, 0.3061, 0.485, 0.4526], abs=2e-3)


@pytest.mark.parametrize("settings", [{"widths": [10**6] * 4}, {"colour": "red"}])
def test_weights_with_impossible_settings_are_refused(tmp_path, settings):
    path = tmp_path / "odd.safetensors"
    save_weights(path, torch.nn.Linear(1, 1), Card("odd", "fringe-unet", settings, "", ""))
    with pytest.raises(labgi.LabgiError, match="settings that a FringeUNet network does not take"):
        labgi.denoise(torch.rand(9, 9), weights=path)
