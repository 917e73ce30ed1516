"""Phase maps from stepped frames, from a carrier, and from wrapped maps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from torch import Tensor

from labgi.data.errors import LabgiError, translated
from labgi.data.notices import Notice
from labgi.fringes.arrays import SMALLEST_PX, check_same_size, picture
from labgi.fringes.geometry import Geometry
from labgi_models.compute import find_device, inference
from labgi_models.fringe.carrier import find_carrier, sideband, turning_back
from labgi_models.fringe.phase_filter import NOISE_COHERENCE, coherence, filtered_phase, trusted
from labgi_models.fringe.steps import Radians, demodulated, measured_steps
from labgi_models.fringe.unwrapping import Map, Mask, fitted_plane, unwrapped

Steps = Literal["unknown", "equal"] | float | Sequence[float] | NDArray[Any]
Frames = NDArray[Any] | Sequence[ArrayLike]
MAX_FRAMES = 256  # far more than one cycle of steps: a longer stack is a film, given by mistake
STEP_TOLERANCE_RAD = 0.35  # 20°: measured steps of noisy speckle are well within it of the true ones
LEAST_COHERENT = 0.02  # of the area; noise alone passes for a phase on less than this
WIDEST_RADIANS = 7  # a little over one turn: whole numbers that span more are grey levels
LIT_CARRIER = 0.3  # of the strong fringes' amplitude; a fainter place is beside the object
CARRIER_PEAK_SHARE = 0.15  # of a window's strongest wave: one sideband's noise is coarse, and needs this


@dataclass(frozen=True, slots=True, eq=False)
class WrappedPhase:
    """A filtered phase, and how far each pixel can be trusted.

    Attributes:
        phase_rad: (rows, columns), in −π..π.
        quality: The local coherence of the data with this phase: 1 for no noise, about 0 for only noise.
        steps_rad: Each frame's phase step, as given or as measured.
        has_carrier: Whether the phase still holds a carrier's tilt, which `unwrap` removes.
        notices: With the codes "steps" and "carrier".
    """

    phase_rad: Map
    quality: Map
    steps_rad: tuple[float, ...] = ()
    has_carrier: bool = False
    notices: tuple[Notice, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notices' sentences."""
        return tuple(map(str, self.notices))

    def unwrap(
        self, mask: ArrayLike | None = None, remove_tilt: bool = False, zero_at: tuple[int, int] | None = None
    ) -> "PhaseMap":
        """Unwrap the phase wherever it stands above the noise.

        Args:
            mask: (rows, columns), zero where the phase is to be ignored.
            remove_tilt: Subtract the least-squares plane.
            zero_at: A (row, column) that is known not to have moved. Fringes give no absolute order, so
                without it the area's rim is put within half a fringe of zero.
        """
        usable = trusted(torch.from_numpy(self.quality)).numpy()
        area = None if mask is None else picture(mask, "The mask") != 0
        if area is not None:
            check_same_size({"the phase": usable.shape, "the mask": area.shape})
            usable &= area
        with translated():
            phase, parts, torn = unwrapped(self.phase_rad, usable)
        notices = list(self.notices)
        if parts > 1:
            text = f"The area is in {parts} separate parts. Whole fringes between them are unknown."
            notices.append(Notice("separate-parts", text))
        if torn:
            text = (
                "Fringes end inside the area, at a crack, an edge or in noise. The gap is left blank, and "
                "values across it may be off by whole fringes. Draw a mask that keeps to one side."
            )
            notices.append(Notice("fringes-end", text))
        if remove_tilt or self.has_carrier:
            phase -= fitted_plane(phase)
        if zero_at is not None:
            row, column = zero_at
            if not (0 <= row < phase.shape[0] and 0 <= column < phase.shape[1]) or np.isnan(
                phase[row, column]
            ):
                raise LabgiError(
                    f"There is no phase at row {row}, column {column}. Put the zero on the object."
                )
            phase -= phase[row, column]
        unreliable = np.isnan(phase) if area is None else np.isnan(phase) & area
        return PhaseMap(phase, unreliable, self, tuple(notices))


@dataclass(frozen=True, slots=True, eq=False)
class PhaseMap:
    """An unwrapped phase.

    Attributes:
        phase_rad: (rows, columns). It is NaN outside the mask and wherever it is `unreliable`.
        unreliable: True where the phase is lost in noise, or lies on a cut.
        wrapped: What it was unwrapped from.
        notices: Those of `wrapped`, and more with the codes "separate-parts" and "fringes-end".
    """

    phase_rad: Map
    unreliable: Mask
    wrapped: WrappedPhase
    notices: tuple[Notice, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notices' sentences."""
        return tuple(map(str, self.notices))

    def displacement(self, geometry: Geometry) -> Map:
        """The displacement that this interferometer saw, (rows, columns): in µm, or in µm/mm with a shear."""
        return self.phase_rad * np.float32(geometry.per_radian)


@translated()
def filter_phase(wrapped: ArrayLike, device: str = "auto") -> Map:
    """Remove a wrapped phase's noise, and keep its 2π jumps sharp.

    Args:
        wrapped: (rows, columns), in radians.
        device: "auto", "cpu" or "cuda".

    Returns:
        (rows, columns) of float32, in −π..π.
    """
    return phase_from_map(wrapped, device).phase_rad


@translated()
@inference()
def phase_from_map(wrapped: ArrayLike, device: str = "auto") -> WrappedPhase:
    """Filter a wrapped phase, ready for unwrapping.

    Args:
        wrapped: (rows, columns), in radians.
        device: "auto", "cpu" or "cuda".
    """
    radians = picture(wrapped, "The phase map", SMALLEST_PX)
    if np.asarray(wrapped).dtype.kind != "f" and np.ptp(radians) > WIDEST_RADIANS:
        raise LabgiError(
            "The phase map holds grey levels, not radians. Scale it: levels * (2 * np.pi / 256) for 8 bits."
        )
    angle = torch.from_numpy(radians).to(find_device(device))
    return _filtered(torch.complex(angle.cos(), angle.sin()))


@translated()
@inference()
def phase_from_steps(
    frames: Frames, reference: Frames | None = None, steps: Steps = "unknown", device: str = "auto"
) -> WrappedPhase:
    """The phase φ of three or more frames a + b cos(φ + δ), less that of the `reference` frames.

    Args:
        frames: (steps, rows, columns), of any type and gain.
        reference: Frames from before the load, which speckle needs: the same steps, or the first alone.
        steps: Each δ, or one step, in radians; "equal" parts of a turn; or "unknown", measured as rising.
        device: "auto", "cpu" or "cuda".
    """
    after = _stack(frames, "frame", device)
    before = None if reference is None else _stack(reference, "reference frame", device)
    if len(after) < 3:
        raise LabgiError(f"{len(after)} frames do not determine a phase. Give three or more stepped frames.")
    if before is not None:
        check_same_size({"frame 1": after.shape[1:], "the reference": before.shape[1:]})
        if len(before) not in (1, len(after)):
            raise LabgiError(
                f"There are {len(before)} reference frames. Give 1, or {len(after)} like the rest."
            )
    used, notices = _steps(after, steps)
    field, background = demodulated(after, used)
    if before is not None and len(before) == 1:
        # b cos ψ = (b e^{iψ} + b e^{−iψ})/2, and the first term averages away over the speckle.
        field *= before[0] * (background.mean() / before.mean()) - background
    elif before is not None:
        field *= demodulated(before, _steps(before, steps)[0])[0].conj()
    result = _filtered(field / field.abs().mean())
    if np.mean(result.quality > NOISE_COHERENCE) < LEAST_COHERENT:
        raise LabgiError(
            "The phase changes at random from grain to grain. Give reference frames from before the "
            "deformation, and check that the phase was stepped."
            if before is None
            else "The frames' speckle is unrelated to the reference's. Take a new reference, and load less."
        )
    return replace(result, steps_rad=tuple(used.tolist()), notices=notices)


@translated()
@inference()
def phase_from_carrier(
    image: ArrayLike, reference: ArrayLike | None = None, device: str = "auto"
) -> WrappedPhase:
    """The phase of one image of five or more open fringes (Takeda, 1982).

    Args:
        image: (rows, columns), of any type and gain.
        reference: An image with the same carrier, whose phase is subtracted. Without it the object's own tilt
            is removed with the carrier.
        device: "auto", "cpu" or "cuda".
    """
    images = _stack([image] if reference is None else [image, reference], "image", device)
    carrier = find_carrier(images[-1])
    fields = [sideband(each, carrier) for each in images]
    turning = torch.zeros_like(images[0], dtype=torch.bool)
    for field in fields:
        phase, _ = filtered_phase(field / field.abs().mean(), CARRIER_PEAK_SHARE)
        quality = coherence(field, phase)  # one sideband's noise is coarse, so its residues prove nothing
        strength = ndimage.uniform_filter(
            field.abs().cpu().numpy(), 2 * round(math.pi / math.hypot(*carrier))
        )
        lit = torch.from_numpy(strength > LIT_CARRIER * np.quantile(strength, 0.9)).to(quality.device)
        turning |= turning_back(phase, lit, quality, carrier)
    direction = "to the right" if abs(carrier[1]) >= abs(carrier[0]) else "downwards"
    warning = f"The carrier's phase is taken as rising {direction}. If it falls, the sign is the opposite."
    if reference is None:
        warning += " The object's own tilt is removed with the carrier."
    else:
        product = fields[0] * fields[1].conj()
        phase, quality = filtered_phase(product / product.abs().mean())
    if turning.any():
        warning += " Where the fringes turn back or fade, the phase is left blank."
    quality = quality * (lit & ~turning)
    return WrappedPhase(
        phase.cpu().numpy(), quality.cpu().numpy(), (), reference is None, (Notice("carrier", warning),)
    )


def _filtered(field: Tensor) -> WrappedPhase:
    phase, quality = filtered_phase(field)
    return WrappedPhase(phase.cpu().numpy(), quality.cpu().numpy())


def _stack(frames: Frames, name: str, device: str) -> Tensor:
    if isinstance(frames, np.ndarray) and frames.ndim == 2:
        frames = [frames]
    if not 1 <= len(frames) <= MAX_FRAMES:
        raise LabgiError(f"There are {len(frames)} {name}s. Give a stack (frame, row, column) of up to 256.")
    named = {f"{name} {number}": frame for number, frame in enumerate(frames, 1)}
    pictures = {label: picture(frame, label.capitalize(), SMALLEST_PX) for label, frame in named.items()}
    check_same_size({label: each.shape for label, each in pictures.items()})
    stack = torch.from_numpy(np.stack(list(pictures.values()))).to(find_device(device))
    low, high = stack.aminmax()
    if low == high:
        raise LabgiError(f"Every pixel of the {name}s has the same value. Check the light and the exposure.")
    return stack.div_(max(float(high), -float(low)))


def _steps(frames: Tensor, steps: Steps) -> tuple[Radians, tuple[Notice, ...]]:
    """The steps to use, and a notice if the frames contradict those given."""
    if all(torch.equal(frames[0], frame) for frame in frames[1:]):
        raise LabgiError("The frames are identical, so they hold no phase. Check that the phase was stepped.")
    if isinstance(steps, str):
        if steps == "unknown":
            return measured_steps(frames), ()
        if steps != "equal":
            raise LabgiError(f"The steps cannot be {steps!r}. Give 'unknown', 'equal' or a list of radians.")
        steps = 2 * np.pi / len(frames)
    given = np.asarray(steps, np.float64)
    if not given.ndim:
        given = given * np.arange(len(frames))
    if given.shape != (len(frames),) or not np.isfinite(given).all():
        raise LabgiError(f"There are {len(frames)} frames. Give as many steps, each frame's phase from 0.")
    try:
        with translated():
            found = measured_steps(frames)
    except LabgiError:  # too few fringes to check the steps, which is what giving them is for
        return given, ()
    misfit = min(np.abs(np.angle(np.exp(1j * (given - given[0] - sign * found)))).max() for sign in (1, -1))
    if misfit < STEP_TOLERANCE_RAD:
        return given, ()
    degrees = ", ".join(f"{step:.0f}°" for step in np.degrees(found))
    text = f"The frames themselves show steps of {degrees}. Leave the steps unknown to use those."
    return given, (Notice("steps", text),)
