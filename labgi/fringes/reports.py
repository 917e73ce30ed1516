"""Measured maps and series to files: values, movies, curves and report figures."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from labgi import __version__
from labgi.data.json_values import to_json
from labgi.data.measuring import line_profile
from labgi.files.figures import Picture, Plot, panel_figure, save_figure
from labgi.files.images import FIGURE_SUFFIXES, check_image_output, write_image
from labgi.files.output import new_file, write_csv
from labgi.fringes.denoise_files import CLASSIC_TIFF_BYTES
from labgi.fringes.derivatives import Axis, derived, quantity_label
from labgi.fringes.geometry import Geometry
from labgi.fringes.maps import PhaseMap, checked_point
from labgi.fringes.series import PhaseSeries
from labgi.fringes.stepping import describe_steps
from labgi_models.fringe.unwrapping import Map

CONTOURS = 10  # about, at round values
Point = tuple[int, int]
Line = tuple[tuple[float, float], tuple[float, float]]


@dataclass(frozen=True, slots=True)
class Report:
    """How a phase is shown and saved. Places are (row, column).

    Attributes:
        geometry: Without one, the quantity is the phase.
        points: Where curves over time are taken. By default, at the greatest value of the state.
        line: The ends of the profile. By default, the row through the greatest value.
        state: Of a series, the one in a figure. By default, the last that is not blank.
    """

    geometry: Geometry | None = None
    quantity: str = "displacement"
    along: Axis = "x"
    pixel_size_um: float | None = None
    points: tuple[Point, ...] = ()
    line: Line | None = None
    state: int | None = None

    def __post_init__(self) -> None:
        self.values(np.zeros((2, 2), np.float32))  # refuses what cannot be given, before any long work

    @property
    def label(self) -> str:
        return quantity_label(self.quantity, self.geometry, self.along)[0]

    @property
    def unit(self) -> str:
        return quantity_label(self.quantity, self.geometry, self.along)[1]

    def values(self, phase_rad: Map) -> Map:
        return derived(phase_rad, self.geometry, self.quantity, self.pixel_size_um, self.along)

    def shown(self, result: PhaseMap | PhaseSeries) -> tuple[int, Map]:
        """The number of the state in a figure, and its values."""
        if isinstance(result, PhaseMap):
            return 0, self.values(result.phase_rad)
        filled = (each for each in reversed(range(len(result))) if not np.isnan(result.maps[each]).all())
        state = next(filled, 0) if self.state is None else self.state
        return state, self.values(result.maps[state])

    def curves(self, result: PhaseMap | PhaseSeries) -> dict[Point, Map]:
        """Each point's values over the states."""
        values = self.shown(result)[1]
        points = [checked_point(each, values.shape) for each in self.points] or [greatest(values)]
        if isinstance(result, PhaseMap):
            return {point: values[point][None] for point in points}
        table = result.curves(points, self.geometry, self.quantity, self.pixel_size_um, self.along)
        return dict(zip(points, table.T, strict=True))

    def save(
        self,
        path: Path,
        result: PhaseMap | PhaseSeries,
        settings: Mapping[str, object],
        overwrite: bool = False,
    ) -> None:
        """Float TIFF or NPY with NaN for no answer, a PDF or SVG figure, a PNG preview, or curves as CSV."""
        suffix = path.suffix.lower()
        if suffix == ".csv":
            self._save_curves(path, result, overwrite)
            return
        check_image_output(path, overwrite)
        if suffix in FIGURE_SUFFIXES:
            self.save_figure(path, result, settings, overwrite)
        elif isinstance(result, PhaseSeries) and suffix != ".png":
            self._save_movie(path, result, self._described(result, settings), overwrite)
        else:
            values = self.shown(result)[1]
            low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
            metadata = {**self._described(result, settings), "range": (low, high)}
            preview = (values - low) / (high - low or 1.0)
            write_image(path, values, preview, metadata, overwrite, pixel_size_um=self.pixel_size_um)

    def save_figure(
        self,
        path: Path,
        result: PhaseMap | PhaseSeries,
        settings: Mapping[str, object],
        overwrite: bool = False,
    ) -> None:
        """The map with its contours, a profile, and a series' curves. Known lengths are in mm."""
        state, values = self.shown(result)
        scale, unit = (self.pixel_size_um / 1000, "mm") if self.pixel_size_um else (1.0, "px")
        row = greatest(values)[0]
        line = self.line or ((row, 0), (row, values.shape[1] - 1))
        profile = line_profile(values, *line)
        title = f"State {state}" if isinstance(result, PhaseSeries) else ""
        panels: list[Picture | Plot] = [
            Picture(values, title, self.label, "viridis", line=line),
            Plot({"": (profile.distance * scale, profile.values)}, f"Along the line ({unit})", self.label),
        ]
        curves = self.curves(result) if isinstance(result, PhaseSeries) else {}
        if isinstance(result, PhaseSeries):
            x, x_label = time_axis(result)
            panels.append(
                Plot({point_name(at): (x, each) for at, each in curves.items()}, x_label, self.label)
            )
        figure = panel_figure(panels, "Simulated data" if settings.get("simulated") else "")
        if len(panels) == 3:
            figure.set_size_inches(figure.get_figwidth() * 1.3, figure.get_figheight() * 1.2)
        _add_axes_and_contours(figure.axes[0], values, scale, unit)
        for number, (row, column) in enumerate(curves):
            figure.axes[0].plot(column, row, "o", color=f"C{number}", markersize=4, markeredgecolor="white")
        with new_file(path, overwrite) as partial:
            save_figure(figure, partial, to_json({"labgi": __version__, **self._described(result, settings)}))

    def _described(self, result: PhaseMap | PhaseSeries, settings: Mapping[str, object]) -> dict[str, object]:
        steps = result if isinstance(result, PhaseSeries) else result.wrapped
        return {
            **settings,
            "quantity": self.label,
            "geometry": self.geometry and asdict(self.geometry),
            "pixel_size_um": self.pixel_size_um,
            "resolution_px": result.resolution_px,
            "steps_deg": np.degrees(steps.steps_rad),
            "warnings": result.warnings,
            **(
                {"renewals": result.renewals, "times_s": result.times_s}
                if isinstance(result, PhaseSeries)
                else {"steps_std_deg": np.degrees(result.wrapped.steps_std_rad)}
            ),
        }

    def _save_movie(
        self, path: Path, series: PhaseSeries, metadata: dict[str, object], overwrite: bool
    ) -> None:
        frames: Iterator[Map] = map(self.values, series.maps)
        shape, text, size = series.maps.shape, to_json({"labgi": __version__, **metadata}), self.pixel_size_um
        with new_file(path, overwrite) as partial:
            if path.suffix.lower() != ".npy":
                tifffile.imwrite(
                    partial,
                    frames,
                    shape=shape,
                    dtype=np.float32,
                    photometric="minisblack",
                    description=text,
                    metadata=None,
                    bigtiff=bool(4 * np.prod(shape) > CLASSIC_TIFF_BYTES),
                    resolution=(1e4 / size,) * 2 if size else None,
                    resolutionunit="CENTIMETER" if size else None,
                )
                return
            with partial.open("wb") as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f4", "fortran_order": False, "shape": shape}
                )
                file.writelines(each.astype("<f4").tobytes() for each in frames)
            with new_file(path.with_name(f"{path.name}.json"), overwrite) as sidecar:
                sidecar.write_text(text, encoding="utf-8")

    def _save_curves(self, path: Path, result: PhaseMap | PhaseSeries, overwrite: bool) -> None:
        curves = self.curves(result)
        columns: dict[str, Any] = {"state": range(len(result) if isinstance(result, PhaseSeries) else 1)}
        if isinstance(result, PhaseSeries) and result.times_s:
            columns["time_s"] = result.times_s
        for point, values in curves.items():
            columns[f"{self.label} at {point_name(point)}"] = [
                "" if np.isnan(each) else float(f"{each:.6g}") for each in values
            ]
        write_csv(path, list(columns), zip(*columns.values(), strict=True), overwrite)


def measuring_summary(result: PhaseMap | PhaseSeries, state: int) -> list[str]:
    """Sentences on the steps and the resolution, and on the states of a series."""
    if isinstance(result, PhaseMap):
        steps, resolution_px = (result.wrapped.steps_rad, result.wrapped.steps_std_rad), result.resolution_px
        lines = []
    else:
        steps, resolution_px = (result.steps_rad, ()), result.resolution_px[state]
        lines = [
            f"State {state} of 0 to {len(result) - 1}. Renewals of the reference: {len(result.renewals)}."
        ]
    if steps[0]:
        lines.append(f"Steps {describe_steps(*steps)}.")
    return [*lines, *([f"Resolution {resolution_px:.1f} px."] if np.isfinite(resolution_px) else [])]


def greatest(values: Map) -> Point:
    """Where a map is furthest from zero."""
    row, column = np.unravel_index(np.argmax(np.nan_to_num(np.abs(values), nan=-1)), values.shape)
    return int(row), int(column)


def point_name(point: Point) -> str:
    return f"row {point[0]} column {point[1]}"


def time_axis(series: PhaseSeries) -> tuple[Any, str]:
    """Each state's time or number, and the label for it."""
    return (np.array(series.times_s), "Time (s)") if series.times_s else (np.arange(len(series)), "State")


def _add_axes_and_contours(axes: Any, values: Map, scale: float, unit: str) -> None:
    from matplotlib.ticker import MaxNLocator

    for scale_bar in list(axes.artists):
        scale_bar.remove()
    for axis, name, side in ((axes.xaxis, "x", values.shape[1]), (axes.yaxis, "y", values.shape[0])):
        ticks = [
            each
            for each in MaxNLocator(6, steps=[1, 2, 5]).tick_values(0, side * scale)
            if 0 <= each <= side * scale
        ]
        axis.set_ticks([each / scale - 0.5 for each in ticks], [f"{each:g}" for each in ticks])
        axis.set_label_text(f"{name} ({unit})")
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    if low < high:
        # A contour at the very end of the range would only outline the noise on a flat area.
        levels = [
            each
            for each in MaxNLocator(CONTOURS).tick_values(low, high)
            if abs(2 * each - low - high) < 0.94 * (high - low)
        ]
        step = 1 + max(values.shape) // 600
        rows, columns = (np.arange(0, side, step) for side in values.shape)
        lines = axes.contour(
            columns, rows, values[::step, ::step], levels, colors="white", linewidths=0.4, linestyles="solid"
        )
        lines.set_gid("contours")
        axes.images[0].colorbar.add_lines(lines)
