import numpy as np
import pytest
import torch

import labgi
from labgi.fringes import denoising, one_picture, phase
from labgi.fringes.methods import METHODS as FRINGE_METHODS
from labgi.ghost import reconstruction
from labgi.ghost.methods import METHODS
from labgi_models import cuda
from labgi_models.compute import for_inference
from labgi_models.fringe.fpd_cnn import FpdCnn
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
    monkeypatch.setattr(reconstruction, "find_device", lambda name: DEVICE)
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
    for module in (denoising, one_picture, phase):
        monkeypatch.setattr(module, "find_device", lambda name: DEVICE)
    with PretendGpu():
        assert similarity(FRINGE_WORK[name](), expected) > 0.999


@pytest.mark.cuda
@pytest.mark.parametrize("name", FRINGE_WORK)
def test_cuda_agrees_with_the_cpu_on_fringes(name):
    assert similarity(*(FRINGE_WORK[name](device=device) for device in ("cpu", "cuda"))) > 0.995


def test_folding_batch_normalisation_changes_no_result():
    torch.manual_seed(0)
    network, images = FpdCnn(stages=2, depth=4, width=8), torch.rand(2, 1, 20, 20)
    network(3 * images + 1)  # so that its statistics are not the initial ones
    expected = network.eval()(images)
    folded = for_inference(network, torch.device("cpu"))
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.modules())
    assert torch.allclose(folded(images), expected, atol=1e-4)


@pytest.mark.cuda
def test_a_replayed_network_answers_each_new_input():
    network = torch.nn.Conv2d(2, 3, 3).cuda()
    replayed = cuda.GraphedNetwork(network)
    inputs = [torch.rand(1, 2, side, 9, device="cuda") for side in [8] * 5 + [12] * 5 + [8] * 2]
    with torch.inference_mode():
        results = [replayed(each) for each in inputs[:4]]
    results += [replayed(each) for each in inputs[4:]]
    assert all(torch.allclose(r, network(each), atol=1e-3) for r, each in zip(results, inputs, strict=True))


@pytest.mark.cuda
def test_blocks_that_are_uploaded_while_the_gpu_works_arrive_whole():
    device = torch.device("cuda")
    sums = [cuda.uploaded(cuda.staging((2048, 2048), device).fill_(n), device).mean() for n in range(40)]
    assert torch.stack(sums).tolist() == pytest.approx(range(40))
