"""Slope, curvature and strain of a displacement map that has blank areas."""

import math
from typing import Literal, get_args

import numpy as np
import torch

from labgi.data.errors import LabgiError
from labgi.fringes.geometry import Geometry
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.unwrapping import Map

Quantity = Literal["displacement", "slope", "curvature", "strain"]
Axis = Literal["x", "y"]  # to the right, and downwards
QUANTITIES: tuple[Quantity, ...] = get_args(Quantity)
GAUGE_PX = 4.0  # σ of the Gaussian over which each derivative is averaged


def quantity_label(quantity: str, geometry: Geometry | None, along: str = "x") -> tuple[str, str]:
    """What a colour bar says of it, and its unit. Without a geometry there is only the phase."""
    if quantity not in QUANTITIES:
        raise LabgiError(f"There is no quantity {quantity!r}. Choose from {', '.join(QUANTITIES)}.")
    if along not in get_args(Axis):
        raise LabgiError(f"A derivative is along 'x' (to the right) or 'y' (downwards), and not {along!r}.")
    if geometry is None:
        if quantity != "displacement":
            raise LabgiError(f"The {quantity} needs the wavelength and the angles.")
        return "Phase (rad)", "rad"
    if quantity == "displacement":
        return geometry.label, geometry.unit
    if geometry.in_plane != (quantity == "strain"):
        needed = "in-plane" if quantity == "strain" else "out-of-plane"
        raise LabgiError(
            f"The {quantity} comes from {needed} displacement, which this geometry does not measure."
        )
    unit = {"slope": "µm/mm", "curvature": "1/m", "strain": "µm/m"}[quantity]
    return f"{quantity.capitalize()} along {along} ({unit})", unit


def derived(
    phase_rad: Map,
    geometry: Geometry | None,
    quantity: str = "displacement",
    pixel_size_um: float | None = None,
    along: str = "x",
) -> Map:
    """One (rows, columns) map, in the unit of `quantity_label`."""
    quantity_label(quantity, geometry, along)
    if geometry is None:
        return phase_rad
    values = phase_rad * np.float32(geometry.per_radian * (1000 if quantity == "strain" else 1))
    # Shearography has taken the first derivative already.
    for _ in range({"displacement": 0, "curvature": 2}.get(quantity, 1) - bool(geometry.shear_mm)):
        if pixel_size_um is None or not 0 < pixel_size_um < math.inf:
            raise LabgiError(f"The {quantity} needs the size of a pixel on the object, in µm and above 0.")
        values = _derivative(values, int(along == "x")) * np.float32(1000 / pixel_size_um)
    return values


def _derivative(values: Map, axis: int) -> Map:
    """For each pixel. No difference is taken across a blank, so the offset between two parts does no harm."""
    differences = np.gradient(values, axis=axis)
    known = np.isfinite(differences) & np.isfinite(values)
    planes = np.stack([np.where(known, differences, 0), known]).astype(np.float32)
    total, share = gaussian_blur(torch.from_numpy(planes), GAUGE_PX).numpy()
    return np.where(np.isfinite(values) & (share > 0.05), total / np.maximum(share, 0.05), np.float32(np.nan))
