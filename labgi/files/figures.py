"""A figure for a paper: the image, a colour bar and a scale bar."""

from io import BytesIO
from math import floor, log10
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray

COLUMN_INCHES = 3.4  # one column of a journal page


def scale_bar(width_px: int, pixel_size_um: float | None) -> tuple[float, str]:
    """The length in pixels and the text of a round bar, at most a third of the image wide."""
    size = pixel_size_um or 1.0
    longest = max(width_px / 3, 1) * size
    decade = 10.0 ** floor(log10(longest))
    length = max((step * decade for step in (2, 5) if step * decade <= longest), default=decade)
    if not pixel_size_um:
        return length, f"{length:g} px"
    return length / size, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def draw_figure(
    values: NDArray[Any],
    label: str,
    pixel_size_um: float | None = None,
    title: str = "",
    colours: str = "gray",
) -> Figure:
    """`pixel_size_um` is a pixel's width on the object; without it the scale bar counts pixels."""
    figure = Figure(figsize=(COLUMN_INCHES, COLUMN_INCHES))
    axes = figure.add_subplot(xticks=[], yticks=[])
    shown = axes.imshow(values, cmap=colours, interpolation="none")  # "none" embeds the pixels themselves
    bar = figure.colorbar(shown, cax=axes.inset_axes((1.03, 0, 0.05, 1)))
    bar.set_label(label, parse_math=False)
    axes.set_title(title, parse_math=False, fontsize="medium")
    length_px, text = scale_bar(values.shape[1], pixel_size_um)
    # Below the image, where it hides nothing and needs no contrasting colour.
    axes.add_artist(
        AnchoredSizeBar(
            axes.transData,
            length_px,
            text,
            "upper right",
            pad=0,
            borderpad=0,
            sep=3,
            frameon=False,
            size_vertical=max(values.shape) / 80,
            bbox_to_anchor=(1, -0.03),
            bbox_transform=axes.transAxes,
        )
    )
    return figure


def save_figure(figure: Figure, path: Path, settings: str) -> None:
    """Save as PDF or SVG, with text that stays editable."""
    key = "Subject" if path.suffix == ".pdf" else "Description"
    drawn = BytesIO()  # matplotlib's own writing turns a full disk into an unrelated error
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}):
        figure.savefig(drawn, format=path.suffix[1:], bbox_inches="tight", metadata={key: settings})
    path.write_bytes(drawn.getbuffer())
