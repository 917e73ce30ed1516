"""What the user may change while a run goes on."""

from dataclasses import dataclass, field, replace
from typing import Any

from labgi.data.errors import whole_number
from labgi.ghost.options import Options
from labgi.rig.tables import SHORTEST_WINDOW, Live


@dataclass(frozen=True, slots=True)
class LiveSettings:
    """How a `Pipeline` makes its images.

    Attributes:
        options: The method, prior, lag and motion, as for `labgi.reconstruct`.
        accumulate: Keep adding shots to the image. Otherwise it follows the newest `shots_per_image`.
        shots_per_image: The length of that sliding window, in shots.
        uncompensated: Also reconstruct a moving object as if it were still.
        clears_on_change: While accumulating, begin again by itself when the scene changes.
        fading: In place of the sliding window, let a shot's weight fall by e over `shots_per_image`.
    """

    options: Options = field(default_factory=Options)
    accumulate: bool = True
    shots_per_image: int = 512
    uncompensated: bool = False
    clears_on_change: bool = False
    fading: bool = False

    def __post_init__(self) -> None:
        shots = whole_number("shots_per_image", self.shots_per_image, least=SHORTEST_WINDOW)
        object.__setattr__(self, "shots_per_image", shots)

    @property
    def is_fading(self) -> bool:
        return self.fading and not self.accumulate

    def with_options(self, **changes: Any) -> "LiveSettings":
        return replace(self, options=replace(self.options, **changes))

    def starting_from(self, live: Live) -> "LiveSettings":
        """The settings of a rig's [live] table. Nothing that described the last bench carries over."""
        options = Options(
            method=live.method, prior=live.prior, motion=live.motion, device=self.options.device
        )
        return replace(
            self,
            options=options,
            accumulate=live.accumulate,
            fading=live.fading,
            shots_per_image=live.shots_per_image,
        )
