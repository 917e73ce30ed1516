import gzip
import json
import os
import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from skimage import io
from torch import nn

import labgi
from labgi_models.errors import ModelError
from labgi_models.training import episodes, loop
from labgi_models.training.basis_benches import basis_problem, orthonormal
from labgi_models.training.images import read_images
from labgi_models.training.optimisers import Optimiser
from labgi_models.training.recipe import Job, Lesson, Recipe
from labgi_models.training.recipes import RECIPES
from labgi_models.weights import SHIPPED, load_weights
from support.ghost import letter_f, measurement, similarity

CPU = Job(torch.device("cpu"))


def regression(stop_at=None):
    def prepare(job):
        def loss(network, step):
            if step == stop_at:
                raise KeyboardInterrupt
            x = torch.randn(32, 16, 4, 4, generator=job.generator(step))
            return (network(x) - x.flip(1)).square().mean()

        network = nn.Conv2d(16, 16, 3, padding=1)
        return Lesson(network, loss, lambda network: {"error": float(loss(network, -1))})

    return Recipe("toy", "toy", {}, prepare, 60, "made up", "none", learning_rate=0.03)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    whole = load_weights(loop.train(regression(), CPU, tmp_path / "whole"))
    assert whole.card.scores["error"] < 0.2
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        loop.train(regression(stop_at=25), CPU, tmp_path)
    resumed = load_weights(loop.train(regression(stop_at=10), CPU, tmp_path))
    assert torch.equal(resumed.tensors["weight"], whole.tensors["weight"])
    assert (tmp_path / "toy.csv").read_text().splitlines()[-1].startswith("60,")
    with pytest.raises(ModelError, match="another run"):
        loop.train(regression(), replace(CPU, seed=1), tmp_path)
    wider = replace(regression(), prepare=lambda job: Lesson(nn.Conv2d(16, 32, 3), None, None))
    with pytest.raises(ModelError, match="another network"):
        loop.train(wider, CPU, tmp_path)


def test_a_checkpoint_serves_only_the_speckle_that_it_learned_from(tmp_path):
    recipe, speckle = replace(regression(), takes_user_data=True, steps=2), torch.rand(2, 10, 4, 4)
    for _ in range(2):
        loop.train(recipe, replace(CPU, speckle=speckle[0].clone()), tmp_path)
    with pytest.raises(ModelError, match="differs in its speckle"):
        loop.train(recipe, replace(CPU, speckle=speckle[1]), tmp_path)


@pytest.mark.parametrize("harm", [lambda old: old[:-500], lambda old: old[:5000] + bytes(99) + old[5099:]])
def test_a_damaged_checkpoint_is_named(tmp_path, harm):
    loop.train(regression(), CPU, tmp_path, steps=2)
    (tmp_path / "toy.checkpoint").write_bytes(harm((tmp_path / "toy.checkpoint").read_bytes()))
    with pytest.raises(ModelError, match=r"toy\.checkpoint is damaged"):
        loop.train(regression(), CPU, tmp_path)


def test_a_run_outlasts_files_that_other_programs_hold(tmp_path, sharing_violations, monkeypatch):
    def locked(source, target):
        if target.suffix == ".csv":  # open in a spreadsheet for the whole run
            raise PermissionError
        return move(source, target)

    sharing_violations(2)
    move = type(tmp_path).replace
    monkeypatch.setattr(type(tmp_path), "replace", locked)
    assert load_weights(loop.train(regression(), CPU, tmp_path)).card.steps == 60


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    monkeypatch.setattr(episodes, "BATCH_PIXELS", 1)  # one picture a step is enough here
    (tmp_path / "pictures").mkdir()
    for number in range(12):
        image = np.roll(letter_f((40, 40)), (number % 3 - 1, number % 4 - 2), (0, 1))
        io.imsave(tmp_path / "pictures" / f"{number}.PNG", (image * 65535).astype(np.uint16))
    return tmp_path / "pictures"


@pytest.mark.parametrize(("recipe", "method"), [("my-bench", "unrolled"), ("covariance", "bayes")])
def test_weights_from_my_pictures_and_recorded_speckle_serve_as_a_prior(
    cli, tmp_path, pictures, recipe, method
):
    assert cli("record", "--rig", "simulated", "--shots", 100, "-o", tmp_path / "run.labgi").status == 0
    data = ("--images", pictures, "--speckle", tmp_path / "run.labgi")
    assert cli("train", recipe, *data, "--steps", 2, "-o", tmp_path).status == 0
    assert "pictures" in (tmp_path / f"{recipe}.md").read_text(encoding="utf-8")
    patterns, buckets, truth = measurement(150, (64, 64))
    result = labgi.reconstruct(patterns, buckets, prior=tmp_path / f"{recipe}.safetensors")
    assert result.method == method
    assert similarity(result.values, truth) > 0.85


@pytest.mark.parametrize(
    "changes", [(), ("patterns.kind=binary", "patterns.set_repeats=0")], ids=["basis", "dense"]
)
def test_a_network_is_tuned_to_a_rigs_own_patterns(cli, tmp_path, pictures, changes):
    changes = [f"--set={each}" for each in ("patterns.shape=[16, 32]", "patterns.set_size=80", *changes)]
    command = ("train", "my-bench", "--images", pictures, "--steps", 2, "-o", tmp_path, "--rig")
    assert cli(*command, "simulated-dmd", *changes).status == 0
    assert f"fixed set of {80 if changes[2:] else 40}" in (tmp_path / "my-bench.md").read_text(
        encoding="utf-8"
    )
    assert (
        "differs in its patterns"
        in cli(*command, "simulated-dmd", *changes, "--set=patterns.set_size=60").err
    )
    assert "no fixed set" in cli(*command, "simulated").err


def test_the_gradient_of_a_basis_step_is_that_of_its_values():
    generator = torch.Generator().manual_seed(3)
    objects, direction, weights = torch.rand(3, 2, 16, 16, generator=generator)
    problem, _ = basis_problem(orthonormal(labgi.hadamard((16, 16), count=90)), objects, generator)
    step, modes = (
        problem.system.step(problem.prior.variances, 1e-3, 1e-12),
        torch.zeros(2, 256, requires_grad=True),
    )
    (step(modes) * weights.flatten(1)).sum().backward()
    change = (step(direction.flatten(1)) - step(modes.detach())) * weights.flatten(1)
    assert float((modes.grad * direction.flatten(1)).sum()) == pytest.approx(float(change.sum()), rel=1e-3)


def test_muon_takes_the_steps_of_torchs_own():
    ours, theirs = (nn.Linear(48, 16, bias=False) for _ in range(2))
    nn.init.zeros_(ours.weight), nn.init.zeros_(theirs.weight)
    ours.register_parameter("unused", nn.Parameter(torch.zeros(1)))
    optimiser = Optimiser(ours, replace(regression(), decay=0))
    reference = torch.optim.Muon([theirs.weight], 0.03, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    for step in range(50, 54):
        theirs.weight.grad = 0.01 * torch.randn(16, 48, generator=CPU.generator(step))
        ours.weight.grad = theirs.weight.grad.clone()
        optimiser.step(step, 100), reference.step()
    assert (ours.weight - theirs.weight).norm() < 0.03 * theirs.weight.norm()


def test_two_processes_share_one_run(tmp_path, pictures):
    arguments = [
        "-m",
        "labgi_models.training",
        "unet-general",
        "--images",
        pictures,
        "--steps",
        "3",
        "--device",
        "cpu",
    ]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    subprocess.run(
        [sys.executable, *launcher, *arguments, "-o", tmp_path / "two"],
        check=True,
        timeout=200,
        env=environment,
    )
    two = load_weights(tmp_path / "two" / "unet-general.safetensors")
    one = load_weights(
        loop.train(RECIPES["unet-general"], replace(CPU, images=pictures), tmp_path / "one", 3)
    )
    assert two.card.trained_on.startswith("2 ×")
    # Process 0 saw the same batches as the lone run, so any difference came from process 1.
    assert any(not torch.equal(two.tensors[name], tensor) for name, tensor in one.tensors.items())


def test_idx_files_are_read_packed_or_not_and_bad_ones_are_named(tmp_path):
    raw = struct.pack(">4I", 0x803, 2, 3, 4) + bytes(range(24))
    files = {
        "a.idx": raw,
        "b.GZ": gzip.compress(raw),
        "short": raw[:-1],
        "text": b"hello",
        "huge": struct.pack(">4I", 0x803, 2**31, 99, 99),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for name in ("a.idx", "b.GZ"):
        assert read_images(tmp_path / name).tolist() == np.arange(24).reshape(2, 3, 4).tolist()
    for name in ("short", "text", "huge"):
        with pytest.raises(ModelError, match=name):
            read_images(tmp_path / name)


def test_every_shipped_network_has_a_recipe_and_a_card():
    for path in SHIPPED.glob("*.safetensors"):
        card = load_weights(path).card
        assert card.settings == json.loads(json.dumps(RECIPES[card.recipe].settings)), path.name
        assert path.with_suffix(".md").read_text(encoding="utf-8") == card.markdown()


def test_foreign_and_newer_weights_are_refused(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "pickle.pt")
    save_file({"weight": torch.zeros(1)}, tmp_path / "bare")
    save_file({"weight": torch.zeros(1)}, tmp_path / "newer", {"labgi": json.dumps({"format_version": 2})})
    for name, message in (
        ("pickle.pt", "not a weights file"),
        ("bare", "not a weights file"),
        ("newer", "newer labgi"),
    ):
        with pytest.raises(ModelError, match=message):
            load_weights(tmp_path / name)


def test_an_unknown_recipe_lists_the_recipes(cli):
    result = cli("train", "gfn")
    assert result.status == 1
    assert "gfnn-digits" in result.err
