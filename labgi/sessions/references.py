"""What the frames of an ESPI run were compared with, and from when."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field


class Comparison(BaseModel):
    """What decides a live result, besides the frames. A cycle is named by its last shot's trigger."""

    model_config = ConfigDict(frozen=True)

    from_trigger: int  # it holds for this cycle and the later ones
    trigger: int  # of the reference, which may be from before the session began
    oldest_trigger: int = 0  # earlier shots were stepped otherwise, and are not averaged in
    average: int = Field(default=1, ge=1, le=1000)  # cycles
    rolling: int = Field(default=0, ge=0, le=10_000)  # if not 0, the cycle this many before is the reference


@dataclass(frozen=True, slots=True, eq=False)
class Reference:
    comparison: Comparison
    frames: NDArray[np.float32]  # (steps, H, W), averaged
