"""The phase of one state, from stepped frames or from a wrapped map."""

import math
from dataclasses import replace
from numbers import Real

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from labgi.data.errors import LabgiError, translated
from labgi.fringes.arrays import SMALLEST_PX, Frames, check_same_size, picture, stack
from labgi.fringes.denoising import Denoiser
from labgi.fringes.maps import WrappedPhase
from labgi.fringes.stepping import Steps, find_steps, given_steps
from labgi.fringes.wrapped_maps import is_half_turn
from labgi_models.compute import find_device, inference
from labgi_models.fringe.one_state import measured_phase
from labgi_models.fringe.phase_filter import NOISE_COHERENCE, filtered_phase
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.steps import completed, demodulated, is_one_state, is_reversed, measured_steps
from labgi_models.fringe.unwrapping import Map, Mask

LEAST_COHERENT = 0.02  # of the area; noise alone passes for a phase on less than this
WIDEST_RADIANS = 7  # a little over one turn: whole numbers that span more are grey levels
WIDEST_RESOLUTION_PX = 100
SPECKLED = 0.93  # fringes whose quality is lower are speckled, as subtraction fringes are
SAMPLE_PX = 512  # the side of the middle of speckled fringes, on which their steps are measured
UNRELATED = "The frames' speckle is unrelated to the reference's. Take a new reference, and load less."


@translated()
def filter_phase(wrapped: ArrayLike, device: str = "auto", *, resolution_px: float | None = None) -> Map:
    """Remove a wrapped phase's noise, and keep its jumps sharp.

    Args:
        wrapped: (rows, columns), in radians. NaN or a masked pixel means no data.
        device: "auto", "cpu" or "cuda".
        resolution_px: As for `phase_from_steps`.

    Returns:
        (rows, columns) of float32, in −π..π, with NaN where there were no data.
    """
    return phase_from_map(wrapped, device, resolution_px=resolution_px).phase_rad


@translated()
@inference()
def phase_from_map(
    wrapped: ArrayLike, device: str = "auto", *, resolution_px: float | None = None
) -> WrappedPhase:
    """Filter a wrapped phase, ready for unwrapping.

    Args:
        wrapped: (rows, columns), in radians, with jumps of 2π, or of π as `atan` leaves them. NaN or a masked
            pixel means no data.
        device: "auto", "cpu" or "cuda".
        resolution_px: As for `phase_from_steps`.
    """
    radians = picture(wrapped, "The phase map", SMALLEST_PX)
    if np.asarray(wrapped).dtype.kind != "f" and np.nanmax(radians) - np.nanmin(radians) > WIDEST_RADIANS:
        raise LabgiError(
            "The phase map holds grey levels, not radians. Scale it: levels * (2 * np.pi / 256) for 8 bits."
        )
    return filtered_map(radians, math.pi if is_half_turn(radians) else 2 * math.pi, device, resolution_px)


@translated()
@inference()
def filtered_map(radians: Map, period_rad: float, device: str, resolution_px: float | None) -> WrappedPhase:
    """`phase_from_map`, where the size of the jumps is known."""
    scale = np.float32(2 * math.pi / period_rad)
    angle = torch.from_numpy(np.nan_to_num(radians) * scale).to(find_device(device))
    result = filtered(torch.complex(angle.cos(), angle.sin()), ~np.isnan(radians), resolution_px)
    return replace(result, continued_rad=result.continued_rad / scale, period_rad=period_rad)


@translated()
@inference()
def phase_from_steps(
    frames: Frames,
    reference: Frames | None = None,
    steps: Steps = "unknown",
    device: str = "auto",
    *,
    nominal_steps: Steps | None = None,
    resolution_px: float | None = None,
) -> WrappedPhase:
    """The phase φ of three or more frames a + b cos(φ + δ), less that of the `reference` frames.

    Args:
        frames: (steps, rows, columns), of any type and gain. NaN or a masked pixel means no data.
        reference: Frames from before the load, which speckle needs: the same steps, or the first alone.
        steps: Each δ, or one step, in radians; "equal" parts of a turn; or "unknown", to measure them.
        device: "auto", "cpu" or "cuda".
        nominal_steps: The steps that the rig was asked for, in the same forms. They settle the sign of
            measured steps, which are otherwise taken as mostly rising.
        resolution_px: The width at half height of the filter, or 0 for none. By default it follows the noise.
    """
    values, known = stack(frames, "frame")
    after = torch.from_numpy(values).to(find_device(device))
    if len(after) < 3:
        raise LabgiError(f"{len(after)} frames do not determine a phase. Give three or more stepped frames.")
    if reference is None:
        after, clean = _sinusoidal(after, device)
    else:
        values, known_before = stack(reference, "reference frame")
        check_same_size({"frame 1": known.shape, "the reference": known_before.shape})
        before, known, clean = torch.from_numpy(values).to(after), known & known_before, after
    if not is_one_state(clean):
        raise LabgiError(
            f"The object moves during these {len(after)} frames, so they are not the steps of one state. "
            "Give them to labgi.phase_series, as (state, step, row, column)."
        )
    found = find_steps(clean, steps, nominal_steps)
    field, background = demodulated(after, found.radians)
    if reference is not None and len(before) == 1:
        field = against_one_frame(field, before[0] * (background.mean() / before.mean()) - background)
    elif reference is not None:
        if len(before) != len(after):
            raise LabgiError(
                f"There are {len(before)} reference frames. Give 1, or {len(after)} like the rest."
            )
        earlier = (
            measured_steps(before, given_steps(nominal_steps, len(before)))
            if found.std_rad
            else found.radians
        )
        old = demodulated(before, earlier)[0]
        if found.std_rad and is_reversed(field, old):
            # One of the two cycles was taken for its mirror image: the one whose steps are less even.
            if np.diff(found.radians).std() > np.diff(earlier).std():
                field, found = field.conj(), found._replace(radians=-found.radians)
            else:
                old = old.conj()
        field = field * old.conj()
    result = filtered(field, known, resolution_px)
    if not is_coherent(result):
        raise LabgiError(
            "The phase changes at random from grain to grain. Give reference frames from before the "
            "deformation, and check that the phase was stepped."
            if reference is None
            else UNRELATED
        )
    steps_rad = tuple(found.radians.tolist())
    return replace(result, steps_rad=steps_rad, steps_std_rad=found.std_rad, notices=found.notices)


def against_one_frame(field: Tensor, varying: Tensor) -> Tensor:
    """A field times the conjugate of an earlier one, of which only the real part, `varying`, was seen."""
    # b cos ψ = (b e^{iψ} + b e^{−iψ})/2. The unwanted term averages away over the speckle, well enough for a
    # first phase, which then tells the imaginary part.
    product = field * varying
    phase, _ = filtered_phase(product / product.abs().mean())
    return field * completed(varying, field * torch.complex(phase.cos(), -phase.sin())).conj()


def filtered(field: Tensor, known: Mask, resolution_px: float | None) -> WrappedPhase:
    """The phase of a noisy complex field."""
    check_resolution(resolution_px)
    found = measured_phase(field, torch.from_numpy(known).to(field.device), resolution_px)
    phase, quality, unlit, countable = (each.cpu().numpy() for each in found[:4])
    return WrappedPhase(phase, quality, known & ~unlit, countable, found.resolution_px)


def is_coherent(result: WrappedPhase) -> bool:
    return bool(np.mean(result.quality[result.known] > NOISE_COHERENCE) >= LEAST_COHERENT)


def check_resolution(resolution_px: float | None) -> None:
    if resolution_px is not None and not (
        isinstance(resolution_px, Real) and 0 <= float(resolution_px) <= WIDEST_RESOLUTION_PX
    ):
        raise LabgiError(
            f"The resolution is {resolution_px!r}. Give 0 to {WIDEST_RESOLUTION_PX} pixels, or leave it out "
            "to follow the noise."
        )


def _sinusoidal(frames: Tensor, device: str) -> tuple[Tensor, Tensor]:
    """Stepped pictures as a + b cos(φ + δ), and a version of them on which to measure the steps.

    Speckle that changes from one picture to the next makes any steps look like equal parts of a turn, so it
    is removed first. And subtraction fringes are a sinusoid only when they are squared.
    """
    top, left = (max(0, (side - SAMPLE_PX) // 2) for side in frames.shape[1:])
    middle = frames[:, top : top + SAMPLE_PX, left : left + SAMPLE_PX]
    changes = middle - middle.mean(0)
    first, second = torch.tensordot(torch.linalg.eigh(changes.flatten(1).cov())[1][:, -2:].T, changes, 1)
    if not first.any() or float(filtered_phase(torch.complex(second, first))[1].quantile(0.75)) > SPECKLED:
        return frames, frames
    results = [Denoiser(device=device).run(each) for each in middle.cpu().numpy()]
    sure = torch.from_numpy(~np.any([each.unsure for each in results], 0)).to(frames.device)
    if float(sure.float().mean()) < 0.3:
        return frames, frames
    clean = torch.from_numpy(np.stack([each.fringes for each in results])).to(frames)
    # Where the network is less sure, its errors would act as the speckle did.
    confidence = np.min([np.asarray(each.confidence) for each in results], 0)
    best = sure & torch.from_numpy(confidence >= np.median(confidence)).to(sure)
    # Against its own surroundings, |I₂ − I₁| follows the root of the clean fringes.
    linear, root = (_misfit(middle.abs(), each, sure) for each in (clean, clean.sqrt()))
    return (frames.square() if root < linear else frames), torch.where(best, clean, 0.5)


def _misfit(pictures: Tensor, shapes: Tensor, where: Tensor) -> float:
    """Of pictures from `shapes` under the gain and the offset that suit each place."""
    planes = torch.stack([pictures, shapes, pictures * shapes, shapes.square()]).mean(1)
    mean, level, product, square = gaussian_blur(planes * where, 12.0) / (
        gaussian_blur(where.to(planes), 12.0) + 1e-6
    )
    gain = (product - mean * level) / (square - level.square() + 1e-6)
    return float(((pictures - mean - gain * (shapes - level)).square() * where).sum())
