"""The wavelength and the angles. They start empty, because they are never guessed."""

from collections.abc import Mapping
from typing import Any

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QLineEdit, QWidget

from labgi.data.errors import LabgiError
from labgi.fringes.geometry import Geometry, geometry_if_given
from labgi_ui.widgets.rows import check_box, row
from labgi_ui.widgets.text import plain_tip

_FIELDS = {
    "wavelength_nm": ("Wavelength (nm)", "The laser's wavelength. With both angles, the map is in µm."),
    "illumination_deg": ("Light angle (°)", "The illumination's angle from the surface's normal"),
    "viewing_deg": ("View angle (°)", "The camera's angle from the surface's normal"),
    "shear_mm": ("Shear (mm)", "Only for shearography: the shear on the object. The map is then a slope."),
}


class GeometryForm(QWidget):
    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.fields = {name: QLineEdit() for name in _FIELDS}
        self.in_plane = check_box("In plane", "Two beams at ± the illumination angle", self.changed.emit)
        self._from_rig: list[str] = []
        items: list[QWidget | str] = []
        for name, field in self.fields.items():
            field.setToolTip(plain_tip(_FIELDS[name][1]))
            field.setMaximumWidth(field.fontMetrics().horizontalAdvance("0000.00"))
            field.editingFinished.connect(self.changed)
            items += [_FIELDS[name][0], field]
        self.setLayout(row(*items, self.in_plane))

    def take_from_rig(self, table: Mapping[str, Any]) -> None:
        """Show a rig's [espi] values in place of the last rig's, which must not be applied to other data."""
        for name in self._from_rig:
            self.fields[name].clear()
        self._from_rig = [name for name in self.fields if table.get(name) is not None]
        for name in self._from_rig:
            self.fields[name].setText(f"{table[name]:g}")

    def chosen(self) -> Geometry | None:
        wavelength, illumination, viewing, shear = map(self._number, self.fields)
        return geometry_if_given(wavelength, illumination, viewing, self.in_plane.isChecked(), shear)

    def _number(self, name: str) -> float | None:
        text = self.fields[name].text().strip()
        try:
            return float(text.replace(",", ".")) if text else None
        except ValueError:
            raise LabgiError(f"{_FIELDS[name][0]} must be a number, and is {text!r}.") from None
