"""Noisy fringes to clean ones, with how far each pixel can be trusted, and their skeleton."""

from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Literal, overload

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from labgi.data.errors import LabgiError, translated
from labgi.data.notices import Notice
from labgi.fringes.arrays import area, check_same_size, picture
from labgi.fringes.methods import find_method, network_for, weights_file
from labgi_models.compute import find_device, inference
from labgi_models.fringe.levels import full_scale, levelled, levelled_frames, without_margin
from labgi_models.fringe.skeleton import centre_lines
from labgi_models.fringe.whole_image import UNSURE
from labgi_models.optics.interferograms import GREY
from labgi_models.weights import load_weights

SMALLEST_REPORTED = 0.005  # of the picture's area: less would be said as 0 %
NO_FRINGES = 0.98  # of the area: where this much is unsure and evenly grey, the picture shows no fringes
EVEN_GREY = 0.02  # a standard deviation that the eye hardly sees


@dataclass(frozen=True, slots=True, eq=False)
class Denoised:
    """Clean fringes, and where not to trust them. The arrays have the picture's (rows, columns).

    Attributes:
        fringes: float32 in 0..1, and 0 outside the mask.
        confidence: float32 in 0..1, or None from a method that gives none. The expected squared error of a
            pixel is (1 − confidence) / 8, so 0 is no better than plain grey.
        unsure: True where the confidence is under 0.75. The fringes pale there, or are `filtered`.
        filtered: True where the picture contradicted the network, and a plain filter took its place.
        notices: How much of the picture is so, with the codes "unsure", "no-fringes" and "filtered".
    """

    fringes: NDArray[np.float32]
    confidence: NDArray[np.float32] | None
    unsure: NDArray[np.bool_]
    filtered: NDArray[np.bool_]
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True, slots=True)
class Denoiser:
    """The choices of `denoise`, for use on many pictures. Wrong ones are refused at once.

    Attributes:
        quick: `unet` looks at each picture once, as for a live camera, and not from two sides.
    """

    method: str = "unet"
    weights: str | Path | None = None
    device: str = "auto"
    strength: float = 1.0
    time_averaged: bool = False
    quick: bool = False

    def __post_init__(self) -> None:
        find_method(self.method)
        if not (isinstance(self.strength, Real) and 0 <= float(self.strength) <= 1):
            raise LabgiError(f"The strength is {self.strength!r}. Give a number from 0 (none) to 1 (full).")

    @translated()
    def record(self) -> dict[str, object]:
        """What a saved result says of how it was made."""
        path = weights_file(self.method, self.weights)
        return {
            "method": self.method,
            "weights_sha256": load_weights(path).sha256 if path else None,
            "strength": self.strength,
            "time_averaged": self.time_averaged,
            "quick": self.quick,
        }

    @translated()
    def run(
        self, image: ArrayLike, reference: ArrayLike | None = None, mask: ArrayLike | None = None
    ) -> Denoised:
        """Denoise one picture. See `denoise` for the arguments."""
        path, device = weights_file(self.method, self.weights), find_device(self.device)
        if self.time_averaged and reference is not None:
            raise LabgiError(
                "A time-averaged picture takes no reference frame. Leave one of the two out: if you subtract "
                "two time-averaged frames, give the size of their difference as the picture."
            )
        arrays = {"the image": picture(image)}
        if reference is not None:
            arrays["the reference"] = picture(reference, "The reference")
        check_same_size({name: each.shape for name, each in arrays.items()})
        inside = None if mask is None else area(mask, arrays["the image"].shape)
        for each in arrays.values():
            if (missing := np.isnan(each)).any():
                each[missing] = each[~missing].mean()
                inside = ~missing if inside is None else inside & ~missing
        if inside is not None and not inside.any():
            raise LabgiError("No pixel within the mask has data in both frames.")
        with inference():
            frames = [torch.from_numpy(each).to(device) for each in arrays.values()]
            within = None if inside is None else torch.from_numpy(inside).to(device)
            planes = self._planes(frames, within, path).clamp_(0, 1)
            if within is not None:
                planes *= within
            # Each is a copy, so that keeping the fringes does not keep the other planes.
            return _described([plane.cpu().numpy().copy() for plane in planes], inside)

    def _planes(self, frames: list[Tensor], mask: Tensor | None, weights: Path | None) -> Tensor:
        """The method's (C, H, W) result, at this strength."""
        method = find_method(self.method)
        noisy = frames[0] if len(frames) == 1 else (frames[0] / 2 - frames[1] / 2).abs_()
        low, high = (noisy if mask is None else noisy[mask]).aminmax()
        if low == high:  # two equal frames are one dark fringe, and any other even picture shows none
            planes = noisy.new_zeros(3 if method.gives_confidence else 1, *noisy.shape)
            planes[0], planes[1:2] = GREY if high else 0.0, 0.0 if high else 1.0
            return planes
        if len(frames) == 2 and method.gives_confidence:
            images = levelled_frames(frames[0], frames[1], mask)
        else:
            images = levelled(
                (noisy / high).square() if len(frames) == 2 and method.squared else noisy, mask
            )[None]
        network = [network_for(self.method, weights, noisy.device)] if weights else []
        choices = (self.time_averaged, self.quick) if method.gives_confidence else ()
        planes = method.run(images, *network, *choices)
        if not network:
            planes = full_scale(planes, without_margin(images[0], mask))
        if self.strength < 1:
            untouched = full_scale(images[0].abs(), without_margin(images[0].abs(), mask))
            planes[0] = untouched.clamp(0, 1).lerp(planes[0].clamp(0, 1), float(self.strength))
        return planes


def _described(planes: list[NDArray[np.float32]], inside: NDArray[np.bool_] | None) -> Denoised:
    if len(planes) == 1:
        return Denoised(planes[0], None, np.zeros(planes[0].shape, bool), np.zeros(planes[0].shape, bool))
    fringes, confidence, from_filter = planes
    unsure, filtered = confidence < UNSURE, from_filter > 0.5
    if inside is not None:
        unsure &= inside
    pixels = unsure.size if inside is None else np.count_nonzero(inside)
    faded, replaced = (np.count_nonzero(each) / pixels for each in (unsure & ~filtered, filtered))
    notices = []
    if faded >= NO_FRINGES and (fringes if inside is None else fringes[inside]).std() < EVEN_GREY:
        notices.append(Notice("no-fringes", "No fringes stand out from the noise, so the result is grey."))
    elif faded >= SMALLEST_REPORTED:
        text = f"The network is unsure of {faded:.0%} of the picture, where it pales towards grey."
        notices.append(Notice("unsure", text))
    if replaced >= SMALLEST_REPORTED:
        text = f"The network disagreed with {replaced:.0%} of the picture, so a plain filter is used there."
        notices.append(Notice("filtered", text))
    return Denoised(fringes, confidence, unsure, filtered, tuple(notices))


@overload
def denoise(
    image: ArrayLike, method: str = ..., weights: str | Path | None = ..., device: str = ..., *,
    reference: ArrayLike | None = ..., mask: ArrayLike | None = ..., strength: float = ...,
    time_averaged: bool = ..., full_output: Literal[False] = ...,
) -> NDArray[np.float32]: ...  # fmt: skip
@overload
def denoise(
    image: ArrayLike, method: str = ..., weights: str | Path | None = ..., device: str = ..., *,
    reference: ArrayLike | None = ..., mask: ArrayLike | None = ..., strength: float = ...,
    time_averaged: bool = ..., full_output: Literal[True],
) -> Denoised: ...  # fmt: skip
def denoise(
    image: ArrayLike,
    method: str = "unet",
    weights: str | Path | None = None,
    device: str = "auto",
    *,
    reference: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    strength: float = 1.0,
    time_averaged: bool = False,
    full_output: bool = False,
) -> NDArray[np.float32] | Denoised:
    """Remove the speckle from fringes. The networks give (1 − cos Δφ)/2, without the beam.

    Args:
        image: (rows, columns) of any size, gain and type, grey or colour: |I₂ − I₁|, its square, the signed
            difference, or a plain interferogram. With a `reference`, it is the raw frame after the load.
        method: "unet", "fpd-cnn", "wff" or "ced".
        weights: A file from `labgi train`, in place of the shipped weights.
        device: "auto", "cpu" or "cuda".
        reference: The raw frame before the load. Two frames tell the beam from a fringe; one picture cannot.
        mask: (rows, columns), zero where the picture is to be ignored. The result is black there,
            and where the picture is NaN or masked.
        strength: From 0 to 1. Below 1, the picture is mixed back in: 0.8 leaves a fifth of what was removed.
        time_averaged: The picture is of a vibration. Its fringes fade from the nodes as |J₀| does,
            where `unet` would otherwise raise each of them to full contrast.
        full_output: Return a `Denoised`, which also says where the result is not to be trusted.

    Returns:
        The fringes, (rows, columns) of float32 in 0..1. Where `unet` is unsure they fade to grey, 0.5.
    """
    result = Denoiser(method, weights, device, strength, time_averaged).run(image, reference, mask)
    return result if full_output else result.fringes


def skeleton(clean: ArrayLike) -> NDArray[np.bool_]:
    """The centre lines of the bright fringes.

    Args:
        clean: A result of `denoise`, (rows, columns) in 0..1.

    Returns:
        (rows, columns), true on lines that are one pixel wide.
    """
    return centre_lines(np.nan_to_num(picture(clean)))
