"""The simulator's settings and faults. All but `shape`, `seed` and `loop_shots` can change during a run."""

from typing import Annotated, Any, Literal

from pydantic import Field

from labgi.rig.roles import USUAL_ROLES
from labgi.rig.tables import Table

Role: Any = Literal[tuple(USUAL_ROLES)]
Side = Annotated[int, Field(ge=8, le=2048)]
Pixels = Annotated[float, Field(ge=-2048, le=2048)]


class Simulation(Table):
    shape: tuple[Side, Side] = Field(
        default=(64, 64), description="Rows and columns of the cameras, without an SLM"
    )
    seed: int = Field(default=0, ge=0, lt=2**31)
    loop_shots: int = Field(
        default=0,
        ge=0,
        le=2**16,
        description="Render this many shots once and repeat them, at no cost; 0 never repeats",
    )

    object: str = Field(
        default="seven", description="seven, double-slit, chart, ring, or the path of a picture"
    )
    degrees_per_shot: float = Field(
        default=0.0, ge=-30, le=30, description="Anticlockwise rotation, in ° a shot"
    )
    centre_offset_px: tuple[Pixels, Pixels] = Field(
        default=(0.0, 0.0), description="Of the axis from the middle, in px"
    )
    pixels_per_shot: tuple[Pixels, Pixels] = Field(
        default=(0.0, 0.0), description="Down and to the right, in px a shot"
    )
    travel_px: float = Field(
        default=12.0, gt=0, le=2048, description="A sliding object turns back this far out, in px"
    )
    speed_drift: float = Field(default=0.0, ge=0, le=1, description="The speed swings by this fraction")
    speed_drift_shots: int = Field(
        default=20_000, ge=10, le=10**8, description="The period of that swing, in shots"
    )

    swing_degrees: float = Field(default=0.0, ge=0, le=180, description="It swings this far each way, in °")
    shake_px: float = Field(default=0.0, ge=0, le=256, description="It wanders about by this much, in px RMS")
    orbit_px: float = Field(
        default=0.0, ge=0, le=1024, description="It goes round a circle of this radius, in px"
    )
    approach: float = Field(default=0.0, ge=0, le=0.8, description="Its size swings by this fraction")
    bend_px: float = Field(default=0.0, ge=0, le=128, description="It sways out of shape by this much, in px")
    period_shots: int = Field(
        default=1500,
        ge=10,
        le=10**8,
        description="The period of the swing, orbit, approach and sway, in shots",
    )
    object_scale: float = Field(
        default=1.0, ge=0.05, le=4, description="The object's size; 1 fills the field"
    )
    background: str | None = Field(
        default=None, description="A still object or picture, which the moving one hides as it passes"
    )

    brightness: float = Field(
        default=0.1,
        ge=0,
        le=10,
        description="Mean light at the beam's centre in 1 ms, as a fraction of full scale",
    )
    grain_px: float = Field(default=3.0, ge=0.3, le=64, description="Width of a speckle grain, in px")
    beam_width: float = Field(
        default=1.5, ge=0.1, le=100, description="The beam's 1/e² radius, as a fraction of the field"
    )
    slm_response_ms: float = Field(
        default=0.2, ge=0, le=1000, description="Time constant of the liquid crystal, in ms"
    )
    slm_gamma: float = Field(
        default=1.0, ge=0.2, le=5, description="Grey level L transmits (L/255) to this power"
    )

    load_fringes: float = Field(
        default=0.0, ge=-100, le=100, description="ESPI: the plate's deflection, in fringes"
    )
    load_swing_fringes: float = Field(
        default=0.0, ge=0, le=100, description="ESPI: a slow extra load; 0 holds it still"
    )
    load_swing_shots: int = Field(
        default=1000, ge=10, le=10**8, description="ESPI: the period of that load, in shots"
    )
    decorrelation_per_fringe: float = Field(
        default=0.005, ge=0, le=1, description="ESPI: loss of field correlation for each fringe of load"
    )
    piezo_volts_per_turn: float = Field(
        default=4.0, gt=0, le=1000, description="ESPI: the piezo's nominal drive for 2π, in V"
    )
    piezo_gain_error: float = Field(
        default=0.0, ge=-0.9, le=1, description="ESPI: its steps are too large by this fraction"
    )


class Faults(Table):
    from_shot: int = Field(default=0, ge=0, le=10**8, description="All the faults begin at this shot")
    until_shot: int = Field(default=0, ge=0, le=10**8, description="They end at this shot; 0: never")

    dropped_frames: float = Field(
        default=0.0, ge=0, le=1, description="Fraction of frames exposed but not delivered"
    )
    missed_triggers: float = Field(
        default=0.0, ge=0, le=1, description="Fraction of triggers that a camera ignores"
    )
    overflow_shots: int = Field(
        default=0, ge=0, le=10**8, description="The DAQ overflows after this many shots; 0: never"
    )
    stalled: Role | None = Field(default=None, description="This device falls silent")
    unplugged: Role | None = Field(default=None, description="This device is gone")

    lag_shots: int = Field(default=0, ge=0, le=1024, description="The bucket is late by this many shots")
    lost_trigger_shots: int = Field(
        default=0, ge=0, le=10**8, description="The detector misses one trigger in this many; 0: none"
    )
    false_trigger_shots: int = Field(
        default=0, ge=0, le=10**8, description="The detector counts one trigger in this many twice; 0: none"
    )

    laser_drift: float = Field(
        default=0.0, ge=0, le=0.95, description="The laser's power swings by this fraction"
    )
    laser_drift_shots: int = Field(
        default=2000, ge=2, le=10**8, description="The period of that swing, in shots"
    )
    room_light: float = Field(
        default=0.0, ge=0, le=100, description="Steady light behind the object, as a fraction of the beam's"
    )
    background_drift: float = Field(
        default=0.0, ge=0, le=100, description="More room light, which swings from 0 to this fraction"
    )
    background_drift_shots: int = Field(
        default=3000, ge=2, le=10**8, description="The period of that swing, in shots"
    )
    blocked: Literal["laser", "reference", "object"] | None = Field(
        default=None, description="Where the beam is blocked"
    )
    diffuser_stopped: bool = Field(default=False, description="Every shot has the same speckle")
    diffuser_turn_shots: int = Field(
        default=0, ge=0, le=10**8, description="The speckle repeats after this many shots; 0: never"
    )
    smear: int = Field(default=1, ge=1, le=32, description="Independent speckle patterns within one exposure")

    photons_per_v: float = Field(
        default=0.0, ge=0, le=1e9, description="A bucket of 1 V is so few photons, on average; 0: plenty"
    )
    response_shots: float = Field(
        default=0.0, ge=0, le=1000, description="Time constant of a slow detector, in shots"
    )
    ac_coupling_shots: float = Field(
        default=0.0, ge=0, le=1e6, description="Time constant of its AC coupling, in shots; 0: DC coupled"
    )
    hum_v: float = Field(default=0.0, ge=0, le=100, description="Amplitude of mains hum in the bucket, in V")
    hum_hz: float = Field(default=50.0, ge=0.1, le=1e6, description="The frequency of that hum")
    dropouts: float = Field(default=0.0, ge=0, le=1, description="Fraction of buckets that read 0 V")
    spikes: float = Field(default=0.0, ge=0, le=1, description="Fraction of buckets that carry a spike")
    spike_v: float = Field(default=3.0, ge=-100, le=100, description="The height of each spike, in V")
    saturation_v: float = Field(
        default=0.0, ge=0, le=100, description="The amplifier clips here, unseen by the card; 0: never"
    )
    inverted: bool = Field(default=False, description="More light gives a lower voltage")

    mirrored: bool = Field(default=False, description="The object arm is mirrored left to right")
    magnification: float = Field(
        default=1.0, ge=0.25, le=4, description="Of the object arm, against the reference arm"
    )
    rotation_deg: float = Field(
        default=0.0, ge=-180, le=180, description="Of the object arm, anticlockwise, in °"
    )
    shift_px: tuple[Pixels, Pixels] = Field(
        default=(0.0, 0.0), description="Of the object arm, down and right, in px"
    )
    defocus_px: float = Field(
        default=0.0, ge=0, le=32, description="σ of the blur of the object arm's speckle, in px"
    )
