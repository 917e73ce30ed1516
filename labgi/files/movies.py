"""Saving the frames of a moving scene."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from labgi import __version__
from labgi.data.json_values import to_json
from labgi.files.figures import side_by_side
from labgi.files.output import check_output, new_file

MOVIE_SUFFIXES = (".tif", ".tiff", ".gif", ".mp4")
FRAMES_PER_S = 25
SHOWN_PX = 256  # the least length of the longer side, since players blur what they enlarge


def write_movie(
    path: Path,
    values: NDArray[Any],
    images: NDArray[Any],
    metadata: Mapping[str, Any],
    overwrite: bool = False,
) -> None:
    """Save frames (T, H, W) or (T, C, H, W), with the settings that made them. The suffix picks the format.

    TIFF holds `values` as a float32 ImageJ stack. GIF and MP4 hold `images` (0..1), enlarged, in 8 bits.
    """
    check_output(path, overwrite, MOVIE_SUFFIXES)
    settings, suffix = to_json({"labgi": __version__, **metadata}), path.suffix.lower()
    with new_file(path, overwrite) as partial:
        if suffix == ".gif":
            first, *others = map(Image.fromarray, _shown(images))
            first.save(
                partial,
                save_all=True,
                append_images=others,
                duration=1000 / FRAMES_PER_S,
                loop=0,
                comment=settings,
            )
        elif suffix == ".mp4":
            _write_mp4(partial, _shown(images), settings)
        else:
            size_um = metadata.get("pixel_size_um")
            described = {"axes": "TYX" if values.ndim == 3 else "TCYX", "Info": settings}
            tifffile.imwrite(
                partial,
                np.asarray(values, np.float32),
                imagej=True,
                metadata=described | ({"unit": "um"} if size_um else {}),
                resolution=(1 / size_um,) * 2 if size_um else None,
            )


def _shown(images: NDArray[Any]) -> list[NDArray[np.uint8]]:
    """Three channels as colour, and any other number side by side. MP4 needs even sides."""
    counts = np.rint(np.clip(images, 0, 1) * 255).astype(np.uint8)
    frames = [np.moveaxis(each, 0, -1) if each.shape[:-2] == (3,) else side_by_side(each) for each in counts]
    zoom = -(-SHOWN_PX // max(frames[0].shape[:2]))
    zoom += zoom % 2 * any(side % 2 for side in frames[0].shape[:2])
    return [each.repeat(zoom, 0).repeat(zoom, 1) for each in frames]


def _write_mp4(path: Path, frames: list[NDArray[np.uint8]], settings: str) -> None:
    import av  # takes a tenth of a second to load

    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        container.metadata["comment"] = settings
        height, width = frames[0].shape[:2]
        stream = container.add_stream(
            "h264", FRAMES_PER_S, {"crf": "16"}, height=height, width=width, pix_fmt="yuv420p"
        )
        for frame in frames:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(frame, "gray" if frame.ndim == 2 else "rgb24"))
            )
        container.mux(stream.encode())
