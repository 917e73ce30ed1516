"""Figures for a paper: images with colour bars and scale bars, and plots. matplotlib loads on first use."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labgi import __version__
from labgi.data.calibration import Calibration, Region
from labgi.data.errors import LabgiError, whole_number
from labgi.data.json_values import to_json
from labgi.data.measuring import scale_bar
from labgi.files.output import check_output, new_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".pdf", ".svg")
RELATIVE = "Relative transmission"
COLUMN_INCHES, PAGE_INCHES = 3.4, 7.0  # the widths of one column of a journal, and of two
MOST_PANELS = 200
_DOTS_AN_INCH = 300
_MOST_PIXELS = 1400  # along a side, which is over 500 dots an inch in a single panel
_MARK = "#e69f00"
_STYLE: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "font.size": 8, "text.parse_math": False}


@dataclass(frozen=True, eq=False)
class Picture:
    """An image in a figure.

    Attributes:
        values: (H, W), or colours (H, W, 3). NaN is left blank.
        title: Above it.
        label: Of its colour bar, with the unit. Without one, there is no bar.
        colours: The name of one of matplotlib's colour maps, or a table (N, 3) from 0 to 1.
        levels: The values of the lowest and the highest colour. By default, the image's range.
        pixel_size_um: The width of a pixel on the object. Without it, the scale bar counts pixels.
        line: The two ends, each (row, column), of a line to draw on it.
        region: A rectangle to draw on it.
    """

    values: NDArray[Any]
    title: str = ""
    label: str = "Value (arbitrary units)"
    colours: str | NDArray[Any] = "gray"
    levels: tuple[float, float] | None = None
    pixel_size_um: float | None = None
    line: tuple[tuple[float, float], tuple[float, float]] | None = None
    region: Region | None = None


@dataclass(frozen=True, eq=False)
class Plot:
    """Curves in a figure, each as its x and y values under its name. x may be words."""

    curves: Mapping[str, tuple[Any, Any]]
    x_label: str
    y_label: str
    title: str = ""
    log_x: bool = False


def ghost_picture(values: NDArray[Any], title: str = "", pixel_size_um: float | None = None) -> Picture:
    """A ghost image, (H, W) or (C, H, W), with its brightest pixel as 1. Three channels show as colour."""
    shown = np.moveaxis(values, 0, 2) if values.shape[:-2] == (3,) else side_by_side(values)
    return Picture(shown / (np.abs(shown).max() or 1), title, RELATIVE, pixel_size_um=pixel_size_um)


def error_picture(values: NDArray[Any], std: NDArray[Any], pixel_size_um: float | None = None) -> Picture:
    """The error of each pixel of a ghost image, on the scale of `ghost_picture`. Channels are pooled."""
    pooled = np.sqrt(np.square(std / (np.abs(values).max() or 1)).reshape(-1, *std.shape[-2:]).mean(0))
    return Picture(pooled, "Error (1σ)", RELATIVE, "inferno", (0, float(pooled.max())), pixel_size_um)


def side_by_side(values: NDArray[Any]) -> NDArray[Any]:
    """The channels of (C, H, W) in one image."""
    if values.ndim == 2:
        return values
    from skimage.util import montage

    return np.asarray(montage(values, fill=values.min(), padding_width=1))


def write_figure(
    path: str | PathLike[str],
    panels: Sequence[Picture | Plot],
    metadata: Mapping[str, object] | None = None,
    overwrite: bool = False,
    columns: int | None = None,
) -> None:
    """Save pictures and plots as one figure, as wide as a journal's column or page.

    Args:
        path: A PDF or SVG, whose text stays editable, or a PNG of 300 dots an inch.
        panels: In reading order. Several are lettered.
        metadata: Kept in the file as JSON. A true "simulated" is also written on the figure.
        overwrite: Replace a file that exists.
        columns: The panels in a row. By default, up to four.
    """
    path, metadata = Path(path), metadata or {}
    check_output(path, overwrite, SUFFIXES)
    figure = panel_figure(panels, "Simulated data" if metadata.get("simulated") else "", columns)
    with new_file(path, overwrite) as partial:
        save_figure(figure, partial, to_json({"labgi": __version__, **metadata}))


def panel_figure(panels: Sequence[Picture | Plot], note: str = "", columns: int | None = None) -> "Figure":
    """The figure of `write_figure`. Its first axes are those of the panels, in their order."""
    import matplotlib
    from matplotlib.figure import Figure

    if not 0 < len(panels) <= MOST_PANELS:
        raise LabgiError(f"A figure holds from 1 to {MOST_PANELS} panels, not {len(panels)}.")
    count = len(panels)
    usual = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    columns = (
        usual if columns is None else min(count, whole_number("The number of columns", columns, least=1))
    )
    rows, width = math.ceil(count / columns), COLUMN_INCHES if columns == 1 else PAGE_INCHES
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width, rows * (0.74 * width / columns + 0.45)), _DOTS_AN_INCH, layout="constrained")
        every = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        for number, (axes, panel) in enumerate(zip(every, panels, strict=True)):
            if isinstance(panel, Picture):
                _draw_picture(axes, panel)
            else:
                _draw_plot(axes, panel)
            letter = f"({ascii_lowercase[number]}) " if 1 < count <= len(ascii_lowercase) else ""
            axes.set_title(letter + panel.title, loc="left", fontsize="medium")
        if note:
            figure.supxlabel(note, x=0.01, ha="left", fontsize="small", color="dimgray")
    return figure


def save_figure(figure: "Figure", path: Path, settings: str) -> None:
    import matplotlib

    kind = path.suffix.lower()[1:]
    drawn = BytesIO()  # matplotlib's own writing turns a full disk into an unrelated error
    with matplotlib.rc_context(_STYLE):
        if (layout := figure.get_layout_engine()) is not None:
            layout.execute(figure)
            figure.set_layout_engine(None)  # or savefig would draw it all once more, to lay it out
        figure.savefig(drawn, format=kind, metadata={"Subject" if kind == "pdf" else "Description": settings})
    path.write_bytes(drawn.getbuffer())


def _draw_picture(axes: "Axes", picture: Picture) -> None:
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Rectangle
    from matplotlib.ticker import MaxNLocator
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    values = np.asarray(picture.values)
    if values.ndim != 2 and values.shape[2:] != (3,):
        raise LabgiError(f"A picture is (H, W) or (H, W, 3), not {values.shape}.")
    axes.set(xticks=[], yticks=[])
    pixels, step = _printable(values)
    edges = (-0.5, step * pixels.shape[1] - 0.5, step * len(pixels) - 0.5, -0.5)
    # "none" embeds the pixels themselves.
    if values.ndim == 3:
        low, high = picture.levels or (np.nanmin(values), np.nanmax(values))
        axes.imshow(np.clip((pixels - low) / ((high - low) or 1), 0, 1), interpolation="none", extent=edges)
    else:
        colours = picture.colours if isinstance(picture.colours, str) else ListedColormap(picture.colours)
        shown = axes.imshow(pixels, cmap=colours, interpolation="none", extent=edges, clim=picture.levels)
        if picture.label:
            axes.figure.colorbar(
                shown,
                cax=axes.inset_axes((1.03, 0, 0.05, 1)),
                label=picture.label,
                ticks=MaxNLocator(4, steps=(1, 2, 5)),
            )
    if picture.line is not None:
        rows, columns = np.transpose(picture.line)
        axes.plot(columns, rows, color=_MARK, linewidth=1, scalex=False, scaley=False)
    if (region := picture.region) is not None:
        corner = (region.left - 0.5, region.top - 0.5)
        axes.add_patch(Rectangle(corner, region.width, region.height, fill=False, color=_MARK, linewidth=1))
    length_px, text = scale_bar(values.shape[1], picture.pixel_size_um)
    # Below the image, where it hides nothing and needs no contrasting colour.
    axes.add_artist(
        AnchoredSizeBar(
            axes.transData,
            length_px,
            text,
            "upper right",
            pad=0,
            borderpad=0,
            sep=2,
            frameon=False,
            size_vertical=max(values.shape) / 80,
            bbox_to_anchor=(1, -0.03),
            bbox_transform=axes.transAxes,
        )
    ).set_clip_on(False)  # or the layout would leave it no room


def _printable(values: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """An image with more pixels than print can show is averaged over squares. Also gives their side."""
    step = min(math.ceil(max(values.shape[:2]) / _MOST_PIXELS), *values.shape[:2])
    if step == 1:
        return values, 1
    return Calibration(binning=step).cropped(values.T).T, step


def _draw_plot(axes: "Axes", plot: Plot) -> None:
    lines = [
        axes.plot(
            x,
            y,
            marker="osD^v"[number % 5] if len(x) <= 30 else "",
            markersize=3,
            linewidth=0 if np.asarray(x).dtype.kind == "U" else 1,
        )[0]
        for number, (x, y) in enumerate(plot.curves.values())
    ]
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    axes.spines[["top", "right"]].set_visible(False)
    if plot.log_x:
        ticks = sorted({value for x, _ in plot.curves.values() for value in x})
        ticks = ticks[:: math.ceil(len(ticks) / 6)]
        axes.set_xscale("log")
        axes.set_xticks(ticks, [f"{tick:,g}" for tick in ticks])
        axes.minorticks_off()
    if len(lines) > 1:
        axes.legend(lines, list(plot.curves), frameon=False, fontsize="small")
