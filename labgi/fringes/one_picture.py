"""The phase of one picture: from a carrier, or from closed fringes."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor

from labgi.data.errors import LabgiError, translated
from labgi.data.notices import Notice
from labgi.fringes.arrays import one_blas_thread, stack
from labgi.fringes.denoising import Denoiser
from labgi.fringes.maps import WrappedPhase
from labgi.fringes.phase import UNRELATED, check_resolution, filtered, is_coherent
from labgi_models.compute import find_device, inference
from labgi_models.errors import ModelError
from labgi_models.fringe.carrier import find_carrier, off_axis_pupil, sideband, through_pupil, turning_back
from labgi_models.fringe.closed_fringes import fringe_surface
from labgi_models.fringe.phase_filter import NOISE_COHERENCE, coherence, filtered_phase, wrap
from labgi_models.fringe.unwrapping import Map, Mask, fitted_plane

LIT_CARRIER = 0.3  # of the strong fringes' amplitude; a fainter place is beside the object
CARRIER_PEAK_SHARE = 0.15  # of a window's strongest wave: one sideband's noise is coarse, and needs this
PLAIN = 0.97  # a quality above which fringes hold no speckle
TURNING_SHARE = 0.02  # of the area, in which noise may make open fringes seem to turn back
DOUBTFUL_SHARE = 0.03  # of the area: more than this gets a notice

Carrier = tuple[float, float]


@translated()
@inference()
def phase_from_carrier(
    image: ArrayLike,
    reference: ArrayLike | None = None,
    device: str = "auto",
    *,
    resolution_px: float | None = None,
) -> WrappedPhase:
    """The phase of one image with a carrier (Takeda, 1982).

    Args:
        image: (rows, columns), of any type and gain: five or more open fringes, plain or from a subtraction,
            or raw speckle after the load. NaN or a masked pixel means no data.
        reference: An image with the same carrier, whose phase is subtracted. Raw speckle needs the frame from
            before the load: the two hold an off-axis reference beam, or differ by open fringes. Where only
            the image has the carrier, the object's own tilt is removed with it.
        device: "auto", "cpu" or "cuda".
        resolution_px: As for `phase_from_steps`.
    """
    check_resolution(resolution_px)
    values, known = stack([image] if reference is None else [image, reference], "image")
    images = torch.from_numpy(values).to(find_device(device))
    if reference is not None and (found := off_axis_pupil(images)):
        (after, before), carrier = through_pupil(images, found[0]), found[1]
        result = filtered(after * before.conj(), known, resolution_px)
        if not is_coherent(result):
            raise LabgiError(UNRELATED)
        return replace(result, notices=(carrier_notice(carrier),))
    plain: WrappedPhase | ModelError
    try:
        plain = _open_fringes(images, known, resolution_px, TURNING_SHARE)
        if np.median(plain.quality[known]) > PLAIN:
            return plain
    except ModelError as error:
        plain = error
    # Speckle hides the fringes' direction, and makes their phase noisy, so they are tried again without it.
    denoiser = Denoiser(device=device)
    results = [denoiser.run(each, mask=known) for each in values]
    if reference is not None and results[1].unsure[known].mean() > 0.5:
        results = [denoiser.run(values[0], values[1], known)]
    sure = known & ~np.any([each.unsure for each in results], 0)
    if sure.mean() > (0.2 if isinstance(plain, ModelError) else 0.8) * known.mean():
        clean = np.stack([np.where(sure, each.fringes, np.float32(0.5)) for each in results])
        return _open_fringes(torch.from_numpy(clean).to(images), sure, resolution_px, TURNING_SHARE / 5)
    if isinstance(plain, ModelError):
        raise plain
    return plain


@translated()
@inference()
@one_blas_thread()
def phase_from_fringes(
    image: ArrayLike,
    shape: Literal["hill", "valley"],
    reference: ArrayLike | None = None,
    device: str = "auto",
    *,
    mask: ArrayLike | None = None,
) -> WrappedPhase:
    """The phase of one picture of closed fringes on a smooth surface. Doubtful areas are left blank.

    Args:
        image: (rows, columns), as for `denoise`: subtraction fringes or a plain interferogram.
        shape: Whether the surface's largest feature is a "hill", towards the camera, or a "valley". One
            picture cannot tell.
        reference: The raw frame before the load. `image` is then the raw frame after it.
        device: "auto", "cpu" or "cuda".
        mask: (rows, columns), zero where the picture is to be ignored.
    """
    if shape not in ("hill", "valley"):
        raise LabgiError(f"The shape is {shape!r}. Give 'hill' or 'valley': one picture cannot tell which.")
    clean = Denoiser(device=device).run(image, reference, mask)
    assert clean.confidence is not None
    confidence = clean.confidence * ~_beside_the_object(clean.fringes)
    surface = fringe_surface(clean.fringes, confidence)
    if not surface.sound.any():
        raise LabgiError("No smooth surface explains these fringes. Record three or more stepped frames.")
    phase = surface.phase * _sign_of_hill(surface.phase, surface.sound) * (1 if shape == "hill" else -1)
    text = f"One picture cannot tell a hill from a valley. Its largest feature is taken as a {shape}."
    notices = [Notice("sign", text)]
    if (doubtful := 1 - surface.sound[confidence > 0].mean()) > DOUBTFUL_SHARE:
        text = (
            f"{doubtful:.0%} of the picture is doubtful, and left blank: its fringes are unclear, or fit "
            "more than one surface. Stepped frames would measure it."
        )
        notices.append(Notice("doubtful", text))
    quality = surface.sound.astype(np.float32)
    wrapped = wrap(torch.from_numpy(phase)).numpy()
    return WrappedPhase(
        wrapped, quality, surface.reached, surface.reached, surface.resolution_px, notices=tuple(notices)
    )


def _beside_the_object(fringes: Map) -> Mask:
    """Wide black areas that cut bright fringes short. An unmoved part is as black, but fades out."""
    reach = max(3, max(fringes.shape) // 100)
    labels, count = ndimage.label(ndimage.grey_opening(fringes < 0.05, 4 * reach + 1))
    nearest = ndimage.maximum_filter(labels, 2 * reach + 1)
    rims = np.where(labels > 0, 0, nearest)
    bright, lengths = (np.bincount(each.ravel(), minlength=count + 1) for each in (rims[fringes > 0.4], rims))
    is_beside = bright > 0.04 * lengths
    is_beside[0] = False
    return np.asarray(ndimage.maximum_filter(is_beside[nearest], reach))


def _sign_of_hill(phase: Map, sound: Mask) -> int:
    """+1 if the surface departs furthest upwards from the plane through its rim."""
    whole = ndimage.binary_fill_holes(sound)
    rim = whole & ~ndimage.binary_erosion(whole, iterations=2)
    height = (phase - fitted_plane(np.where(rim, phase, np.nan)))[sound]
    return 1 if np.sum(height.astype(np.float64) ** 3) >= 0 else -1


def _open_fringes(
    images: Tensor, known: Mask, resolution_px: float | None, most_turning: float
) -> WrappedPhase:
    carrier = find_carrier(images[-1])
    fields = [sideband(each, carrier) for each in images]
    turning, seen = torch.zeros_like(images[0], dtype=torch.bool), torch.from_numpy(known).to(images.device)
    period = 2 * math.pi / math.hypot(*carrier)
    for field in fields:
        phase, _ = filtered_phase(field / field.abs().mean(), CARRIER_PEAK_SHARE)
        quality = coherence(field, phase)  # one sideband's noise is coarse, so its residues prove nothing
        strength = ndimage.uniform_filter(field.abs().cpu().numpy(), 2 * round(period / 2))
        lit = torch.from_numpy(strength > LIT_CARRIER * np.quantile(strength, 0.9)).to(quality.device)
        turning |= turning_back(phase, lit & seen, quality, carrier, most_turning)
    text = ""
    if len(images) == 1:
        text += " The object's own tilt is removed with the carrier."
    if len(images) == 1 and resolution_px is None:
        result = WrappedPhase(phase.cpu().numpy(), quality.cpu().numpy(), known, known, period)
    else:
        result = filtered(
            fields[0] if len(images) == 1 else fields[0] * fields[1].conj(), known, resolution_px
        )
    if turning.any():
        text += " Where the fringes turn back or fade, the phase is left blank."
    quality_left = result.quality * (lit & ~turning).cpu().numpy()
    return replace(
        result,
        quality=quality_left,
        countable=quality_left > NOISE_COHERENCE,
        resolution_px=max(result.resolution_px, period / 2),
        has_carrier=len(images) == 1,
        notices=(carrier_notice(carrier, text),),
    )


def carrier_notice(carrier: Carrier, more: str = "") -> Notice:
    direction = "to the right" if abs(carrier[1]) >= abs(carrier[0]) else "downwards"
    text = f"The carrier's phase is taken as rising {direction}. If it falls, the sign is the opposite."
    return Notice("carrier", text + more)
