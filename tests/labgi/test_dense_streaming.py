"""The streaming reconstructor of dense patterns, with no threads."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

import labgi
from labgi.ghost.dense_streaming import DenseReconstructor, Memory
from labgi.ghost.streamed_method import StreamedMethod
from labgi_models.compute import inference
from labgi_models.ghost.priors import stationary_prior
from labgi_models.ghost.shot_block import ShotBlock
from labgi_models.ghost.shot_window import ShotWindow
from labgi_models.optics.objects import named_object
from labgi_models.optics.speckle import beam_profile, speckle
from labgi_models.scoring import fitted_score
from support.pretend_gpu import CPU, DEVICE, PretendGpu

SHAPE = (24, 32)
SCENE = named_object("seven", SHAPE).numpy()
PATTERNS = (speckle(4000, SHAPE, 2.5, torch.Generator().manual_seed(0)) * beam_profile(SHAPE, 1.0)).numpy()


def buckets_of(scene, noise=0.1, patterns=PATTERNS):
    light = np.tensordot(patterns, scene, 2)
    return 5 + light + np.random.default_rng(0).normal(0, noise * light.std(), len(light))


def streamed(buckets, memory=Memory(), patterns=PATTERNS, device=CPU, size=100):  # noqa: B008
    reconstructor = DenseReconstructor(SHAPE, StreamedMethod.of(labgi.Options(), device), memory, device)
    with inference():
        for first in range(0, len(buckets), size):
            rows = np.arange(first, first + size)
            block = (torch.tensor(each).float().to(device) for each in (patterns[rows], buckets[None, rows]))
            reconstructor.add(ShotBlock(*block, torch.tensor(rows)))
            if first % 400 == 0:
                reconstructor.images()
                reconstructor.refine()
        return reconstructor, reconstructor.images(is_last=True).cpu().numpy()[0]


def psnr(values, scene=SCENE):
    return fitted_score(values, scene).psnr


@pytest.mark.parametrize("memory", [Memory(), Memory(window=400), Memory(window=2000)])
def test_it_comes_close_to_the_offline_image_of_the_same_shots(memory):
    buckets = buckets_of(SCENE)
    reconstructor, image = streamed(buckets, memory)
    first, last, shots = reconstructor.span
    assert last == 3999 and shots == last + 1 - first == pytest.approx(memory.window or 4000, rel=0.1)
    assert psnr(image) > psnr(labgi.reconstruct(PATTERNS[first:], buckets[first:]).values) - 1.5


def test_frames_that_resemble_their_neighbours_still_sharpen_the_image():
    patterns = gaussian_filter1d(PATTERNS, 2, axis=0)
    buckets = buckets_of(SCENE, 0.1, patterns)
    early, late = (psnr(streamed(buckets[:count], patterns=patterns)[1]) for count in (1100, 4000))
    assert late > early + 1.5


def test_a_blocked_beam_and_a_spike_cost_only_their_own_shots():
    buckets = buckets_of(SCENE)[:3000]
    buckets[1550:2150], buckets[2500] = buckets_of(0 * SCENE)[:600] + 0.01 * np.sin(np.arange(600) ** 2), 1e4
    reconstructor, image = streamed(buckets)
    assert reconstructor.span == (0, 2999, 2299) and reconstructor.changed_at is None
    assert psnr(image) > psnr(streamed(buckets_of(SCENE)[:2300])[1]) - 1


def test_a_new_scene_is_noticed_and_replaces_the_old_one():
    buckets = np.where(np.arange(4000) < 1600, buckets_of(SCENE), buckets_of(SCENE[::-1]))
    reconstructor, image = streamed(buckets[:2400])
    assert 1600 <= reconstructor.changed_at == reconstructor.span[0] <= 1800
    assert psnr(image, SCENE[::-1]) > 25


@pytest.mark.parametrize("has_signal", [True, False])
def test_its_predictions_prove_a_faint_signal_and_none_in_a_wandering_noise(has_signal):
    wandering = np.random.default_rng(0).normal(size=4000)
    buckets = buckets_of(SCENE, 2) if has_signal else gaussian_filter1d(wandering, 1)
    assert streamed(buckets, size=40)[0].predictions.has_signal == has_signal


def test_the_sums_and_the_image_stay_on_a_gpu():
    images = []
    for device, mode in ((CPU, nullcontext()), (DEVICE, PretendGpu())):
        with mode:
            reconstructor, image = streamed(buckets_of(SCENE)[:500], Memory(fading=100), device=device)
            assert reconstructor.is_summing and reconstructor.images().device == device
        images.append(image)
    np.testing.assert_allclose(*images, atol=0.02)


@settings(max_examples=20)
@given(
    sizes=st.lists(st.integers(1, 50), min_size=2, max_size=8),
    most=st.integers(4, 60),
    every=st.integers(1, 3),
)
def test_a_windows_gram_matrix_is_that_of_its_newest_shots(sizes, most, every):
    prior, stop = stationary_prior(SHAPE), 0
    window = ShotWindow(prior)
    for number, size in enumerate([4, *sizes]):
        rows, stop = torch.arange(stop, stop + size), stop + size
        window.add(ShotBlock(torch.tensor(PATTERNS[stop - size : stop]), torch.zeros(1, size), rows), most)
        if number % every == 0:
            system = window.snapshot().system
            features = prior.analyse(torch.tensor(PATTERNS[max(0, stop - most) : stop])).double().numpy()
            lines = np.vander(np.arange(len(features)), 1 + (len(features) >= 32))
            features -= lines @ np.linalg.lstsq(lines, features)[0]
            expected = features * prior.variances.numpy() @ features.T
            found = system.projection.gram(prior.variances)
            np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max())
