"""From phase to micrometres."""

import math
from dataclasses import dataclass

from labgi.data.errors import LabgiError


@dataclass(frozen=True, slots=True)
class Geometry:
    """The interferometer. Angles are from the surface's normal.

    By default it measures displacement out of plane, positive towards the camera. With `in_plane`, two beams
    at ± the illumination angle measure it along the surface. With `shear_mm`, the shear on the object, the
    result is that displacement's slope.

    Attributes:
        wavelength_nm: The laser's wavelength.
        illumination_deg: The angle at which the light falls on the surface.
        viewing_deg: The angle from which the camera looks at it.
        in_plane: Whether two beams light it from either side.
        shear_mm: The distance on the object between the two images of shearography.
    """

    wavelength_nm: float
    illumination_deg: float
    viewing_deg: float
    in_plane: bool = False
    shear_mm: float | None = None

    def __post_init__(self) -> None:
        if not 100 <= self.wavelength_nm <= 20_000:
            raise LabgiError(
                f"The wavelength is {self.wavelength_nm:g} nm. Give it in nanometres, from 100 to 20,000."
            )
        for name, angle in (("illumination", self.illumination_deg), ("viewing", self.viewing_deg)):
            if not abs(angle) < 90:
                raise LabgiError(f"The {name} angle is {angle:g}°. Give it from the normal, below 90°.")
        if self.in_plane and self.illumination_deg <= 0:
            raise LabgiError("In-plane displacement needs two beams at an illumination angle above 0°.")
        if self.shear_mm is not None and not 0 < abs(self.shear_mm) < math.inf:
            raise LabgiError("The shear must be a distance on the object, in mm, other than 0.")

    @property
    def per_radian(self) -> float:
        """What one radian of phase is, in `unit`."""
        illumination, viewing = math.radians(self.illumination_deg), math.radians(self.viewing_deg)
        path = 2 * math.sin(illumination) if self.in_plane else math.cos(illumination) + math.cos(viewing)
        return self.wavelength_nm / 1000 / (2 * math.pi * path) / (self.shear_mm or 1)

    @property
    def unit(self) -> str:
        return "µm/mm" if self.shear_mm else "µm"

    @property
    def label(self) -> str:
        """The quantity and its unit, for a colour bar."""
        direction = "In-plane" if self.in_plane else "Out-of-plane"
        return f"{direction} {'slope' if self.shear_mm else 'displacement'} ({self.unit})"


def geometry_if_given(
    wavelength_nm: float | None,
    illumination_deg: float | None,
    viewing_deg: float | None,
    in_plane: bool = False,
    shear_mm: float | None = None,
) -> Geometry | None:
    """None if nothing is given. Half a geometry is refused, since the rest is never guessed."""
    if in_plane and viewing_deg is None:
        viewing_deg = 0.0  # it cancels between the two beams
    given = {
        "wavelength": wavelength_nm,
        "illumination angle": illumination_deg,
        "viewing angle": viewing_deg,
    }
    if wavelength_nm is not None and illumination_deg is not None and viewing_deg is not None:
        return Geometry(wavelength_nm, illumination_deg, viewing_deg, in_plane, shear_mm)
    missing = [name for name, value in given.items() if value is None]
    if len(missing) == len(given) and shear_mm is None:
        return None
    raise LabgiError(f"Displacement also needs the {' and the '.join(missing)}. Angles are from the normal.")
