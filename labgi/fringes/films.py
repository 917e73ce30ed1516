"""Frames in pictures, stacks and folders, read one at a time, and how many of them make a state."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from natsort import natsorted
from numpy.typing import NDArray
from torch import Tensor

from labgi.data.errors import LabgiError
from labgi.files.frames import tiff_frames
from labgi.files.images import grey, image_format, list_images, read_pixels
from labgi.files.limits import check_pixels, reading
from labgi.fringes.arrays import check_same_size, picture
from labgi.fringes.stepping import Steps
from labgi_models.errors import ModelError
from labgi_models.fringe.steps import is_one_state, measured_steps

LONGEST_CYCLE = 32  # frames; no longer one is sought in a stack
CLEAR_CYCLE = 0.35  # of the difference between neighbouring frames, at most, between one cycle and the next
_SAMPLE_PX = 96  # the side of the sample of each frame, on which a cycle is sought

Read = Callable[[int], NDArray[Any]]  # a grey frame by its number from 0, with NaN for no data


@dataclass(frozen=True, slots=True)
class Film:
    count: int
    read: Read
    cycle: int | None = None  # the frames of a state, where the files are arranged by states

    def frames(self, first: int = 0, count: int | None = None) -> list[NDArray[Any]]:
        return [self.read(number) for number in range(first, self.count if count is None else first + count)]


def open_film(paths: Sequence[Path], colours: bool = False) -> Film:
    """The frames of pictures, multi-page TIFFs, NPY stacks, and folders of those or of folders, in order.

    With `colours`, an NPY of (H, W, 3 or 4) is one picture, and not that many frames.
    """
    sources = paths
    if len(paths) == 1 and paths[0].is_dir():
        folders = natsorted(
            each for each in paths[0].iterdir() if each.is_dir() and not each.name.startswith(".")
        )
        sources = list_images(paths[0]) or [each for each in folders if list_images(each)]
    if not sources:
        raise LabgiError(f"There are no pictures in {', '.join(map(str, paths))}.")
    films = [open_film([each], colours) if each.is_dir() else _in_file(each, colours) for each in sources]
    if len(films) == 1:
        return films[0]
    starts = [0, *accumulate(each.count for each in films)]

    def read(number: int) -> NDArray[Any]:
        index = bisect_right(starts, number) - 1
        return films[index].read(number - starts[index])

    is_by_states = len({each.count for each in films}) == 1 and 3 <= films[0].count <= LONGEST_CYCLE
    return Film(starts[-1], read, films[0].count if is_by_states else None)


def picture_pixels(path: Path) -> NDArray[Any]:
    """One picture's own values, with its colours and its NaN."""
    with reading(path, "a picture"):
        pixels = read_pixels(path)
    if pixels.dtype.kind not in "buif":
        raise LabgiError(f"{path} holds {pixels.dtype} values. Save the intensity as real numbers.")
    return pixels.astype(np.uint8 if pixels.dtype == bool else pixels.dtype.newbyteorder("="), copy=False)


def is_one_picture(path: Path) -> bool:
    """Whether a file is a picture, and not a stack or an array of buckets or flattened patterns."""
    try:
        with reading(path, "a picture"):
            if image_format(path) != "npy":
                return _in_file(path, True).count == 1
            shape = np.load(path, mmap_mode="r").shape
    except LabgiError:
        return True  # whoever reads it says what is wrong
    is_flat = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
    return is_flat and max(shape[:2]) <= 4 * min(shape[:2])


def cycle_length(count: int, read: Read, steps: Steps, reference_count: int) -> int:
    """How many of `count` frames make one state: all, a cycle of steps, or 1 if they are not stepped."""
    if not isinstance(steps, str) and np.ndim(steps) and count % np.size(steps) == 0:
        return int(np.size(steps))
    if (count == reference_count and count <= LONGEST_CYCLE) or (count < 6 and reference_count < 3):
        return count
    samples = [_sample(read(number)) for number in range(min(count, 3 * LONGEST_CYCLE))]
    check_same_size({f"frame {number}": each.shape for number, each in enumerate(samples, 1)})
    frames = np.nan_to_num(np.stack(samples))
    flat = (frames - frames.mean(0)).reshape(len(frames), -1)
    next_one = np.square(flat[1:] - flat[:-1]).mean() + 1e-30
    scores = {}
    for length in range(3, min(LONGEST_CYCLE, count // 2) + 1):
        # Frames a cycle apart are alike if the load is slow. The mean of even steps is the same at any load.
        means = flat[: len(flat) // length * length].reshape(-1, length, flat.shape[1]).mean(1)
        apart = np.square(flat[length:] - flat[:-length]).mean()
        scores[length] = min(apart, 2 * length * means.var(0, ddof=1).mean()) / next_one
    least, is_stepped = min(scores.values(), default=1), next_one > 0.5 * flat.var()
    repeats = [length for length, score in scores.items() if score < min(0.6, 1.5 * least + 0.03)]
    if reference_count in (0, 1, count) and not (repeats and count > LONGEST_CYCLE):
        spread = np.linspace(0, count - 1, min(count, 64)).astype(int)
        sample = torch.from_numpy(np.stack([_sample(read(each)) for each in spread]))
        if is_one_state(sample):
            return _between_breaks(sample) if len(sample) == count else count
    is_clear = bool(repeats) and scores[repeats[0]] < CLEAR_CYCLE
    if is_stepped and reference_count >= 3:
        repeats = [reference_count]
    elif not (is_stepped or is_clear):
        return 1
    elif not is_clear:
        raise LabgiError(
            f"The {count} frames are of more than one state, but the object moves too fast to tell how many "
            "make one. Give --steps-per-state, or in Python an array (state, step, row, column). If they are "
            "not stepped, they need a stepped reference to show which way the surface moves."
        )
    if count % repeats[0]:
        raise LabgiError(
            f"The frames seem to come in cycles of {repeats[0]}, but there are {count}. Remove the "
            "incomplete cycle, or give --steps-per-state."
        )
    return repeats[0]


def _between_breaks(frames: Tensor) -> int:
    """Small loads pass for steps of one state, but those steps break their stride where each cycle ends."""
    try:
        strides = np.diff(measured_steps(frames))
    except ModelError:
        return len(frames)
    for length in range(3, len(frames) // 2 + 1):
        if len(frames) % length == 0:
            is_end = np.arange(len(strides)) % length == length - 1
            off = np.abs(np.angle(np.exp(1j * (strides - np.median(strides[~is_end])))))
            if off[is_end].min() > max(0.2, 2 * off[~is_end].max()):
                return length
    return len(frames)


def _sample(frame: NDArray[Any]) -> NDArray[np.float32]:
    """Patches of 8 × 8 px from all over a frame."""
    rows, columns = (
        np.flatnonzero(np.arange(side) // 8 % -(-side // _SAMPLE_PX) == 0) for side in frame.shape[:2]
    )
    return picture(np.nan_to_num(frame[np.ix_(rows, columns)]), "A frame")


def _in_file(path: Path, colours: bool) -> Film:
    with reading(path, "frames"):
        kind, get, shape, axis = image_format(path), None, tuple[int, ...](), 0
        if kind == "tiff":
            (stored,) = tiff_frames(path).values()
            if len(stored.shape) == 4 or (stored.frames and stored.shape[0] > 1):
                get, shape = stored.get, stored.shape
        elif kind == "npy":
            shape = np.load(path, mmap_mode="r").shape
            if sum(side > 1 for side in shape) > 2 and not (colours and len(shape) == 3 and shape[2] <= 4):
                get = partial(_from_npy, path)
                axis = _frame_axis(shape) if len(shape) == 3 else 0
        if get is None:
            return Film(1, lambda _: _grey(picture_pixels(path)))
        if len(shape) > 4:
            raise LabgiError(f"{path} has {len(shape)} axes. Save it as (state, step, row, column).")
        cycle = shape[1] if len(shape) == 4 and shape[3] > 4 else None
        check_pixels(
            path, [side for number, side in enumerate(shape) if number != axis][-2 if cycle else 0 :]
        )

    def read(number: int) -> NDArray[Any]:
        places = divmod(number, cycle) if cycle else (number,)
        key = (slice(None),) * axis + tuple(slice(each, each + 1) for each in places)
        return _grey(get(key).squeeze((0, 1) if cycle else axis))

    return Film(shape[axis] * (cycle or 1), read, cycle)


def _frame_axis(shape: tuple[int, ...]) -> int:
    """A short axis counts stepped frames. Otherwise it is the first, or the one beside a square."""
    if min(shape) <= LONGEST_CYCLE and shape[1] != shape[2]:
        return int(np.argmin(shape))
    return 2 if shape[0] == shape[1] != shape[2] else 0


def _from_npy(path: Path, key: tuple[slice, ...]) -> NDArray[Any]:
    # Mapped anew each time, or every page that had been read would stay in memory.
    with reading(path, "frames"):
        return np.array(np.load(path, mmap_mode="r")[key])


def _grey(pixels: NDArray[Any]) -> NDArray[Any]:
    return grey(pixels) if pixels.ndim == 3 else pixels
