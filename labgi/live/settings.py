"""What the user may change while a run goes on."""

from dataclasses import dataclass, field, replace
from typing import Any

from labgi.data.errors import LabgiError
from labgi.ghost.options import Options
from labgi.rig.tables import Live

FEWEST_SHOTS = 16


@dataclass(frozen=True, slots=True)
class LiveSettings:
    options: Options = field(default_factory=Options)
    accumulate: bool = True  # otherwise images follow the newest `shots_per_image`
    shots_per_image: int = 512
    uncompensated: bool = False  # also reconstruct a moving object as if it were still

    def __post_init__(self) -> None:
        if self.shots_per_image < FEWEST_SHOTS:
            raise LabgiError(f"shots_per_image is {self.shots_per_image}. Make it {FEWEST_SHOTS} or more.")

    def with_options(self, **changes: Any) -> "LiveSettings":
        return replace(self, options=replace(self.options, **changes))

    def starting_from(self, live: Live) -> "LiveSettings":
        """The settings of a rig's [live] table. Nothing that described the last bench carries over."""
        options = Options(
            method=live.method, prior=live.prior, motion=live.motion, device=self.options.device
        )
        return replace(
            self, options=options, accumulate=live.accumulate, shots_per_image=live.shots_per_image
        )
