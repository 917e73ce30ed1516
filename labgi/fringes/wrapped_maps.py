"""What a saved wrapped map means: its unit, its period, its colours, and jumps that saving has blurred."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labgi.data.errors import LabgiError
from labgi.data.notices import Notice
from labgi.files.images import grey
from labgi.fringes.arrays import SMALLEST_PX, picture

JUMP_WIDTHS_PX = (1, 2, 3, 4, 6, 8, 12)  # over which enlarging or compressing a map may have spread its jumps
FEWEST_JUMPS = 10
OFF_THE_MAP = 0.12  # a distance in RGB, from 0 to 1: such a colour is a margin or lettering, and no data
COMMON_COLOURS = (
    "jet", "viridis", "hsv", "twilight", "turbo", "plasma", "inferno", "magma", "cividis",
    "hot", "coolwarm", "bwr", "seismic", "RdBu", "rainbow", "gist_rainbow", "nipy_spectral", "Spectral",
    "cool", "spring", "summer", "autumn", "winter", "copper", "bone", "RdYlBu", "RdYlGn", "cubehelix",
)  # fmt: skip


class SavedMap(NamedTuple):
    radians: NDArray[np.float32]  # NaN for no data
    period_rad: float = 2 * math.pi
    notices: tuple[Notice, ...] = ()
    resolution_px: float | None = None  # what is finer than this came from saving it, if that blurred it


def read_map(pixels: NDArray[Any]) -> SavedMap:
    """A saved wrapped map, grey or in colours. One with jumps spans a period, whatever its unit."""
    if pixels.ndim == 3 and (colours := _from_colours(pixels)) is not None:
        share, name = colours
        text = f"The map's colours were read as {name}. If they run the other way, the sign is the opposite."
        return _scaled(share, 0, 1, _jump_width(share) or 1)._replace(notices=(Notice("colours", text),))
    image = grey(pixels) if pixels.ndim == 3 else pixels
    values = picture(image, "The phase map", SMALLEST_PX)
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    is_counts, width = pixels.dtype.kind != "f", _jump_width(values)
    if not is_counts and is_half_turn(values):
        return SavedMap(values, math.pi)
    if not is_counts and width and abs(high - low - 180) < 3 and min(abs(low), abs(low + 90)) < 2:
        return SavedMap(np.radians(values), math.pi)
    if not is_counts and ((high - low < 6.3 and not width) or 5.5 < high - low < 8.5):
        if width < 2:
            return SavedMap(values)
        middle = 0.0 if low + high < math.pi else math.pi
        centred = _scaled(values, middle - math.pi, 2 * math.pi, width)
        return centred._replace(radians=centred.radians + np.float32(middle))
    if not width:
        raise LabgiError(
            "The picture shows no 2π jumps, so it may be no wrapped phase map, and its scale is unknown. "
            "Give a map whose grey levels span one turn, or one in radians as a float TIFF or NPY."
        )
    span = high - low + is_counts
    if is_counts and width > 1 and span > 0.85 * (full := 2 ** math.ceil(math.log2(high + 1))):
        low, span = 0, full  # blurring has taken the extremes
    return _scaled(values, low, span, width)


def is_half_turn(radians: NDArray[np.float32]) -> bool:
    """Whether a map fills the range of `atan`, −π/2..π/2 or 0..π, and jumps across it."""
    low, high = float(np.nanmin(radians)), float(np.nanmax(radians))
    fills = 2.95 < high - low < math.pi + 0.01 and min(abs(low), abs(low + math.pi / 2)) < 0.15
    return fills and _jump_width(radians) > 0


def looks_wrapped(image: NDArray[Any]) -> bool:
    """Whether darkest and brightest meet more often than noise would have them, as at a phase map's jumps."""
    first, second = _along_lines(image, (0, 1))
    darker, brighter = np.minimum(first, second), np.maximum(first, second)
    jumps = (darker < 0.1) & (brighter > 0.9)
    by_chance = np.count_nonzero((darker < 0.1) & (abs(brighter - 0.65) < 0.05))
    is_lettering = np.count_nonzero(brighter == 1) > 0.4 * np.count_nonzero(brighter > 0.9)
    return bool(np.count_nonzero(jumps) > 20 + 1.5 * by_chance and not is_lettering)


def _jump_width(image: NDArray[Any]) -> int:
    """Over how many pixels the map's jumps are spread, or 0 if it has none."""
    counts = []
    for width in JUMP_WIDTHS_PX:
        if 4 * width >= min(image.shape):
            break
        before, first, second, after = _along_lines(image, (0, 3 * width // 2, 5 * width // 2, 4 * width))
        rise = second - first
        # Beyond a jump the level holds, where a fringe as steep as that would swing back.
        holds = (np.abs(rise) > 0.75) & ((after - before) * np.sign(rise) > 0.15)
        counts.append((np.count_nonzero(holds), np.count_nonzero(np.abs(rise) > 0.75)))
    real = [
        (width, held) for width, (held, steep) in zip(JUMP_WIDTHS_PX, counts, strict=False)
        if held > max(FEWEST_JUMPS, (0.25 if width == 1 else 0.45) * steep)
    ]  # fmt: skip
    # A sharp jump is seen as many times as the pixels are apart, and a blurred one less often.
    most = max((held / width for width, held in real), default=0)
    return next((width for width, held in real if held / width > 0.3 * most), 0)


def _scaled(values: NDArray[np.float32], low: float, span: float, width: int) -> SavedMap:
    """With each pixel that lies within a blurred jump filled in from both sides."""
    share = ((values - low) / span).astype(np.float32)
    radians = share * np.float32(2 * np.pi) - np.float32(np.pi)
    if width == 1:
        return SavedMap(radians)
    filled = np.nan_to_num(share, nan=0.5)
    is_near = ndimage.morphological_gradient(filled, 2 * width + 1) > 0.6
    is_steep = ndimage.morphological_gradient(filled, 3) > 0.5 / width
    sound = ~(is_near & is_steep) & ~np.isnan(share)
    around = ndimage.gaussian_filter(sound * np.exp(1j * np.nan_to_num(radians)), 0.6 * width)
    mended = np.where(sound | np.isnan(share), radians, np.angle(around))
    return SavedMap(mended.astype(np.float32), resolution_px=3.0 * width)


def _along_lines(image: NDArray[Any], offsets: tuple[int, ...]) -> list[NDArray[np.float32]]:
    """Pixels at these offsets along some rows and columns, in 0..1."""
    low, high = float(np.fmin.reduce(image, None)), float(np.fmax.reduce(image, None))
    lines = [
        (each[:: 1 + len(each) // 512].astype(np.float32) - low) / (high - low or 1)
        for each in (image, image.T)
    ]
    return [
        np.concatenate([each[:, start : each.shape[1] - offsets[-1] + start].ravel() for each in lines])
        for start in offsets
    ]


def _from_colours(pixels: NDArray[Any]) -> tuple[NDArray[np.float32], str] | None:
    """Each pixel's place in its colour map, 0 to 1, and the map's name. None for shades of one colour."""
    if pixels.shape[2] < 3:
        return None
    scale = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "ui" else max(1, float(np.nanmax(pixels)))
    colours = np.nan_to_num(pixels[..., :3].astype(np.float32) / scale)
    flat = colours.reshape(-1, 3)
    sample = flat[np.random.default_rng(0).integers(len(flat), size=4000)]
    axis = np.linalg.svd(sample, full_matrices=False)[2][0]
    if np.quantile(np.linalg.norm(sample - np.outer(sample @ axis, axis), axis=1), 0.8) < 0.04:
        return None
    from matplotlib import colormaps  # it takes half a second to load
    from scipy.spatial import KDTree

    sample = sample[np.ptp(sample, axis=1) > 0.04]  # without margins and lettering
    tables = {name: colormaps[name](np.linspace(0, 1, 256))[:, :3] for name in COMMON_COLOURS}
    misfits = {
        name: KDTree(table).query(sample)[0].clip(max=OFF_THE_MAP).mean() for name, table in tables.items()
    }
    name = min(misfits, key=lambda each: round(misfits[each], 4))
    if misfits[name] < 0.05:
        table, name = tables[name], f"the colour map {name}"
    else:
        table, name = _own_table(pixels[..., :3], scale), "a colour map that runs from dark to bright"
    levels, places = np.unique((flat * 255).round().astype(np.int32) @ [65536, 256, 1], return_inverse=True)
    distance, index = KDTree(table).query((levels[:, None] >> [16, 8, 0] & 255) / 255)
    share = np.where(distance < OFF_THE_MAP, (index + 0.5) / len(table), np.nan)
    return share[places].reshape(pixels.shape[:2]).astype(np.float32), name


def _own_table(pixels: NDArray[Any], scale: float) -> NDArray[np.float64]:
    """The picture's own colours in their order along a curve, where each is one level of an unknown map."""
    from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
    from scipy.spatial import distance_matrix

    table = np.unique(pixels[:: 1 + len(pixels) // 512].reshape(-1, 3), axis=0) / scale
    if 32 <= len(table) <= 256:
        paths = shortest_path(minimum_spanning_tree(distance_matrix(table, table)), directed=False)
        table = table[np.argsort(paths[paths[0].argmax()])]
        if np.linalg.norm(np.diff(table, axis=0), axis=1).max() < OFF_THE_MAP:
            return np.asarray(table if table[-1].sum() > table[0].sum() else table[::-1])
    raise LabgiError(
        "The map is in colours, and they follow no colour map that labgi knows. Save it in grey, or as "
        "radians in a float TIFF or NPY."
    )
