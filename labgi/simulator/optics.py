"""The light that reaches each arm of the simulated bench. A brightness of 1 fills a camera in 1 ms."""

import math
import time
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from labgi.data.registration import Registration
from labgi.rig.simulation import Faults, Simulation
from labgi.simulator.scene import Scene
from labgi_models.optics.far_field import far_field
from labgi_models.optics.interferograms import (
    bulge,
    decorrelated,
    imaged,
    interfere,
    rough_surface,
    surface_shape,
)
from labgi_models.optics.patterns import PatternSequence
from labgi_models.optics.speckle import beam_profile, speckle

_PIXELS_AT_ONCE = 2**17  # of speckle; drawn in fixed batches, so that it does not depend on who reads when
_beam = lru_cache(maxsize=4)(beam_profile)


@dataclass(frozen=True, slots=True)
class Light:
    reference: Tensor  # (N, H, W)
    transmitted: Tensor  # (N, H, W), behind the object
    power: Tensor  # (N,), of the laser, about 1


class Diffuser:
    """The speckle at each position of a ground glass."""

    def __init__(self, shape: tuple[int, int], seed: int) -> None:
        self._shape, self._seed = shape, seed
        self._batch = max(1, _PIXELS_AT_ONCE // (shape[0] * shape[1]))
        self._drawn: tuple[tuple[int, float, int], Tensor] | None = None
        self._position = 0

    def patterns(self, triggers: Tensor, settings: Simulation, faults: Faults) -> Tensor:
        positions = triggers % faults.diffuser_turn_shots if faults.diffuser_turn_shots else triggers
        if faults.diffuser_stopped:
            positions = torch.full_like(triggers, self._position)
        self._position = int(positions[-1])
        batches, counts = (positions // self._batch).unique_consecutive(return_counts=True)
        rows = (positions % self._batch).split(counts.tolist())
        keys = [(batch, settings.grain_px, faults.smear) for batch in batches.tolist()]
        return torch.cat([self._draw(key)[each] for key, each in zip(keys, rows, strict=True)])

    def _draw(self, key: tuple[int, float, int]) -> Tensor:
        if self._drawn is None or self._drawn[0] != key:
            batch, grain_px, smear = key
            seed = int(np.random.SeedSequence([self._seed, batch]).generate_state(1)[0])
            drawn = speckle(smear * self._batch, self._shape, grain_px, torch.Generator().manual_seed(seed))
            self._drawn = key, drawn if smear == 1 else drawn.unflatten(0, (smear, -1)).mean(0)
        return self._drawn[1]


class Panel:
    """A liquid crystal, which approaches each new pattern exponentially."""

    def __init__(self) -> None:
        self._target: NDArray[np.float32] = np.zeros((1, 1), np.float32)
        self._start = self._target
        self._shown_s = 0.0

    def show(self, levels: NDArray[np.uint8], settings: Simulation) -> None:
        now = self.state(settings, 0.0)
        self._target = np.power(levels / 255, settings.slm_gamma, dtype=np.float32)
        self._start = now if now.shape == levels.shape else np.zeros_like(self._target)
        self._shown_s = time.perf_counter()

    def state(self, settings: Simulation, exposure_s: float) -> NDArray[np.float32]:
        """The mean response, from 0 to 1, over an exposure that begins now."""
        response_s = max(settings.slm_response_ms / 1e3, 1e-9)
        left = math.exp(-(time.perf_counter() - self._shown_s) / response_s)
        if exposure_s:
            left *= -math.expm1(-exposure_s / response_s) * response_s / exposure_s
        return np.asarray(self._target + (self._start - self._target) * np.float32(left))


class GhostOptics:
    """A diffuser or an SLM, a beam splitter, and an object in one arm."""

    def __init__(
        self,
        scene: Scene,
        shape: tuple[int, int],
        seed: int,
        sequence: PatternSequence | None,
        diffuser: Diffuser | None = None,
    ) -> None:
        self._scene, self._shape, self._sequence = scene, shape, sequence
        self._diffuser = diffuser or Diffuser(shape, seed)
        self._late = torch.zeros(0, *shape)

    def light(
        self, triggers: Tensor, settings: Simulation, faults: Faults, panel: NDArray[np.float32]
    ) -> Light:
        if self._sequence is None:
            patterns = self._diffuser.patterns(triggers, settings, faults)
        else:
            patterns = torch.from_numpy(self._projected(panel, self._sequence))
        power = laser_power(triggers, faults)
        beam = settings.brightness * _beam(self._shape, settings.beam_width)
        reference = patterns * beam * power[:, None, None]
        transmitted = self._delayed(
            _object_arm(reference, faults) * self._scene.images(triggers), faults.lag_shots
        )
        return Light(
            torch.zeros_like(reference) if faults.blocked == "reference" else reference,
            torch.zeros_like(reference) if faults.blocked == "object" else transmitted,
            power,
        )

    def truth(self, trigger: int) -> Tensor:
        return self._scene.images(torch.tensor([trigger]))[0]

    @staticmethod
    def _projected(panel: NDArray[np.float32], sequence: PatternSequence) -> NDArray[np.float32]:
        cells = np.broadcast_to(panel, sequence.shape)[None]
        if sequence.mode == "amplitude":
            return cells.copy()
        return far_field(np.rint(cells * 255).astype(np.uint8), sequence.oversample, sequence.zero_order_px)

    def _delayed(self, light: Tensor, lag: int) -> Tensor:
        if not lag:
            return light
        line = torch.cat([light[:1].expand(lag, -1, -1), self._late, light])
        self._late = line[-lag:].clone()
        return line[-lag - len(light) : -lag]


class EspiOptics:
    """A rough plate under load, imaged by a lens, whose speckle interferes with a speckled reference beam."""

    def __init__(self, shape: tuple[int, int], seed: int) -> None:
        self._shape, self._seed = shape, seed
        self._bulge = bulge(shape)
        self._fields: tuple[float, Tensor, Tensor, Tensor] | None = None

    def light(self, triggers: Tensor, settings: Simulation, faults: Faults, step_rad: float) -> Light:
        grain_px = settings.grain_px
        if self._fields is None or self._fields[0] != grain_px:
            generator = torch.Generator().manual_seed(self._seed)
            plate, fresh, diffuser = rough_surface(3, surface_shape(self._shape, grain_px), generator)
            self._fields = grain_px, plate, fresh, imaged(diffuser, torch.zeros_like(self._bulge), grain_px)
        _, plate, fresh, reference = self._fields
        step, frames = self._bulge.new_tensor(step_rad), []
        for trigger in triggers.tolist():
            fringes = _load(trigger, settings)
            surface = decorrelated(
                plate, fresh, max(0.0, 1 - settings.decorrelation_per_fringe * abs(fringes))
            )
            field = imaged(surface, 2 * math.pi * fringes * self._bulge, grain_px)
            frames.append(
                interfere(
                    field * (faults.blocked != "object"), reference * (faults.blocked != "reference"), step
                )
            )
        power = laser_power(triggers, faults)
        beam = settings.brightness / 2 * _beam(self._shape, settings.beam_width)
        light = torch.stack(frames) * beam * power[:, None, None]
        return Light(light, light, power)

    def truth(self, trigger: int, settings: Simulation) -> Tensor:
        """The phase of the deformation, in radians."""
        return 2 * math.pi * _load(trigger, settings) * self._bulge


def laser_power(triggers: Tensor, faults: Faults) -> Tensor:
    swing = torch.sin(2 * math.pi * (triggers % faults.laser_drift_shots) / faults.laser_drift_shots)
    return (1 + faults.laser_drift * swing) * (faults.blocked != "laser")


def _load(trigger: int, settings: Simulation) -> float:
    swing = math.sin(math.pi * trigger / settings.load_swing_shots) ** 2
    return settings.load_fringes + settings.load_swing_fringes * swing


def _object_arm(patterns: Tensor, faults: Faults) -> Tensor:
    """The patterns as they fall on the object."""
    arm = Registration(faults.mirrored, faults.rotation_deg, faults.magnification, faults.shift_px)
    if arm != Registration():
        patterns = torch.from_numpy(arm.apply(patterns.numpy(), patterns.shape[1:]))
    if faults.defocus_px:
        patterns = torch.from_numpy(ndimage.gaussian_filter(patterns.numpy(), faults.defocus_px, axes=(1, 2)))
    return patterns
