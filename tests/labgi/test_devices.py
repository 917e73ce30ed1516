import numpy as np
import pytest
import torch

import labgi
from labgi.fringes import denoising, phase
from labgi.fringes.methods import METHODS as FRINGE_METHODS
from labgi.ghost import reconstruction
from labgi.ghost.methods import METHODS
from labgi_models.ghost import systems
from support.ghost import measurement, similarity
from support.pretend_gpu import DEVICE, PretendGpu

STILL = measurement(220, (20, 24))
STILL[1][100] = 0  # a dropout
TURNING = measurement(120, degrees=lambda n: 0.8 * n)
CASES = [
    *((STILL, {"method": method}) for method in METHODS),
    (STILL, {"method": "unrolled", "prior": "digits"}),
    ((STILL[0], np.roll(STILL[1], 2)), {"method": "bayes", "prior": "digits"}),
    (measurement(150, (8, 8)), {"method": "bayes"}),
    (TURNING, {"method": "bayes", "motion": "rotation"}),
    (TURNING, {"method": "dgi", "motion": "rotation", "estimator": "images"}),
    (measurement(120, velocity=(0.03, 0.04)), {"method": "dgi", "motion": "translation"}),
]
every_case = pytest.mark.parametrize(("data", "options"), CASES, ids=[" ".join(o.values()) for _, o in CASES])


def on_the_pretend_gpu(monkeypatch, data, options):
    monkeypatch.setattr(reconstruction, "torch_device", lambda name: DEVICE)
    with PretendGpu():
        result = labgi.reconstruct(*data[:2], **options)
        assert result.trust.independent_shots > 0
    return result


@every_case
def test_no_tensor_is_left_on_the_wrong_device(monkeypatch, data, options):
    expected = labgi.reconstruct(*data[:2], **options, device="cpu")
    assert similarity(on_the_pretend_gpu(monkeypatch, data, options).values, expected.values) > 0.999


def test_nor_in_the_iterative_solver(monkeypatch):
    expected = labgi.reconstruct(*STILL[:2], "bayes", device="cpu")
    monkeypatch.setattr(systems, "DIRECT_LIMIT", 100)
    assert (
        similarity(on_the_pretend_gpu(monkeypatch, STILL, {"method": "bayes"}).values, expected.values) > 0.98
    )


def test_the_pretend_gpu_catches_a_stray_tensor():
    with PretendGpu(), pytest.raises(AssertionError, match="mixes"):
        torch.ones(3, device=DEVICE) + torch.ones(3)


@pytest.mark.cuda
@every_case
def test_cuda_agrees_with_the_cpu(data, options):
    results = (labgi.reconstruct(*data[:2], **options, device=device) for device in ("cpu", "cuda"))
    assert similarity(*(result.values for result in results)) > 0.995


ANGLE = np.hypot(*np.indices((64, 80))) / 2 + np.random.default_rng(0).normal(0, 0.5, (64, 80))
FRINGE_WORK = {
    **{m: lambda m=m, **where: labgi.denoise(1 + np.cos(ANGLE), m, **where) for m in FRINGE_METHODS},
    "filter": lambda **where: np.cos(labgi.filter_phase(np.angle(np.exp(1j * ANGLE)), **where)),
    "steps": lambda **where: np.cos(
        labgi.phase_from_steps([2 + np.cos(ANGLE + 1.4 * n) for n in range(4)], **where).phase_rad
    ),
    "carrier": lambda **where: np.cos(
        labgi.phase_from_carrier(2 + np.cos(ANGLE + np.arange(80)), **where).phase_rad
    ),
}


@pytest.mark.parametrize("name", FRINGE_WORK)
def test_no_fringe_tensor_is_left_on_the_wrong_device(monkeypatch, name):
    expected = FRINGE_WORK[name](device="cpu")
    for module in (denoising, phase):
        monkeypatch.setattr(module, "torch_device", lambda name: DEVICE)
    with PretendGpu():
        assert similarity(FRINGE_WORK[name](), expected) > 0.999


@pytest.mark.cuda
@pytest.mark.parametrize("name", FRINGE_WORK)
def test_cuda_agrees_with_the_cpu_on_fringes(name):
    assert similarity(*(FRINGE_WORK[name](device=device) for device in ("cpu", "cuda"))) > 0.995
