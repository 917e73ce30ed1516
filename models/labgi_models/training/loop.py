"""The one training loop: seeded, resumable, and distributed under torchrun."""

import csv
import hashlib
import os
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from rich.progress import Progress
from torch import distributed, nn

from labgi_models.atomic import replacing
from labgi_models.compute import placed
from labgi_models.errors import ModelError
from labgi_models.optics.bases import BasisPatterns
from labgi_models.training.images import read_images
from labgi_models.training.optimisers import Optimiser
from labgi_models.training.recipe import Job, Recipe
from labgi_models.weights import Card, load_weights, save_weights, shipped

CHECKPOINT_EVERY_S = 90.0  # what a crash may cost; each checkpoint also pays for a validation


@dataclass
class _History:
    step: int = 0
    minutes: float = 0.0
    cpu_minutes: float = 0.0
    started_from: str = ""
    curve: list[dict[str, float]] = field(default_factory=list)


def train(
    recipe: Recipe, job: Job, folder: Path, steps: int | None = None, start: Path | None = None
) -> Path:
    """Train into `folder`, or go on from its checkpoint, and return the path of the weights."""
    if (job.images or job.speckle is not None or job.patterns is not None) and not recipe.takes_user_data:
        raise ModelError(
            f"The recipe {recipe.name} makes its own data: leave out the images and the patterns."
        )
    steps = steps if steps and recipe.steps else recipe.steps  # a covariance is computed, in no steps
    output, checkpoint = folder / f"{recipe.name}.safetensors", folder / f"{recipe.name}.checkpoint"
    if output.exists() and not checkpoint.exists():
        raise ModelError(f"{output} exists, with no checkpoint to go on from. Choose another folder.")
    with _joined(job) as job:
        torch.manual_seed(job.seed)
        lesson = recipe.prepare(job)
        network = placed(lesson.network, job.device)
        optimiser = Optimiser(network, recipe) if steps else None
        run, history = _identity(job, start), _History()
        if optimiser and checkpoint.exists():
            history, run = _resume(checkpoint, run, network, optimiser, job.device)
        elif start or recipe.start_from:
            first = load_weights(start or shipped(recipe.start_from))
            first.fill(network).requires_grad_(True)
            history.started_from = f"{first.card.recipe} after {first.card.steps} steps"
        folder.mkdir(parents=True, exist_ok=True)
        wrapped = nn.parallel.DistributedDataParallel(network) if distributed.is_initialized() else network

        def keep(losses: list[float]) -> dict[str, float]:
            with torch.no_grad():
                scores = lesson.validate(network.eval())
            if optimiser and losses:
                history.curve.append({"step": history.step, "loss": sum(losses) / len(losses), **scores})
                state = {"network": network.state_dict(), "optimiser": optimiser.state()}
                packed = BytesIO()  # torch's own writing turns a full disk into an unrelated error
                torch.save({**state, "history": asdict(history), "run": run}, packed)
                with replacing(checkpoint) as partial:
                    partial.write_bytes(packed.getbuffer())
                # Excel locks a curve for as long as it shows it. The next checkpoint writes it whole.
                with suppress(PermissionError):
                    _write_curve(output.with_suffix(".csv"), history.curve)
            save_weights(output, network, _card(recipe, job, history, scores))
            return scores

        if not steps:
            keep([])
        with Progress(disable=job.rank > 0) as progress:
            bar = progress.add_task(recipe.name, total=steps, completed=history.step)
            while optimiser and history.step < steps:
                clock, cpu, losses = time.monotonic(), time.process_time(), list[float]()
                network.train()
                while history.step < steps and (not losses or time.monotonic() - clock < CHECKPOINT_EVERY_S):
                    loss = lesson.loss(wrapped, history.step)
                    loss.backward()
                    optimiser.step(history.step, steps)
                    losses.append(loss.item())
                    history.step += 1
                    progress.advance(bar)
                history.minutes += (time.monotonic() - clock) / 60
                history.cpu_minutes += (time.process_time() - cpu) / 60
                if job.rank == 0:
                    scores = ", ".join(f"{name} {value:.4g}" for name, value in keep(losses).items())
                    progress.print(f"step {history.step}, {history.cpu_minutes:.1f} CPU min: {scores}")
    return output


def _identity(job: Job, start: Path | None) -> dict[str, Any]:
    """What a run learns from. Its checkpoint is of no use to a run that learns from anything else."""
    run: dict[str, Any] = {
        "seed": job.seed,
        "images": str(job.images or ""),
        "speckle": False,
        "patterns": False,
    }
    if job.speckle is not None:
        run["speckle"] = hashlib.sha256(job.speckle.cpu().contiguous().numpy().data).hexdigest()
    if (fixed := job.patterns) is not None:
        numbers = fixed.index if isinstance(fixed, BasisPatterns) else fixed.cpu().contiguous().numpy()
        run["patterns"] = hashlib.sha256(numbers.tobytes()).hexdigest()
    if job.images:
        run["pictures"] = hashlib.sha256(read_images(job.images).contiguous().numpy().data).hexdigest()
    return run | {"first weights": load_weights(start).sha256 if start else None}


def _resume(
    checkpoint: Path, run: dict[str, Any], network: nn.Module, optimiser: Optimiser, device: torch.device
) -> tuple[_History, dict[str, Any]]:
    """Load the checkpoint into the network and the optimiser, and give its history and its run."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            if changed := archive.testzip():  # torch.load does not check the checksums
                raise ValueError(changed)
        saved = torch.load(checkpoint, device, weights_only=True)
        history, state, before = _History(**saved["history"]), saved["network"], dict(saved["run"])
    except PermissionError:
        raise
    except Exception as error:  # the unpickler raises almost anything on damaged input
        raise ModelError(
            f"{checkpoint} is damaged. The weights beside it still work. To go on, give them as "
            "--start-from, and choose another folder."
        ) from error
    # The first weights need not be named again.
    if differences := [name for name, value in before.items() if run.get(name) not in (None, value)]:
        raise ModelError(
            f"{checkpoint} is of another run: it differs in its {' and '.join(differences)}. "
            "Choose another folder."
        )
    try:
        network.load_state_dict(state)
        optimiser.restore(saved["optimiser"])
    except (KeyError, RuntimeError, ValueError) as error:
        raise ModelError(
            f"{checkpoint} is of another network than the recipe now trains. The weights beside it "
            "still work. To train, choose another folder."
        ) from error
    return history, run | before


@contextmanager
def _joined(job: Job) -> Iterator[Job]:
    """Under torchrun, join the other processes, and take this one's rank and GPU."""
    if not distributed.is_torchelastic_launched():
        yield job
        return
    on_gpu = job.device.type == "cuda"
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else job.device
    if on_gpu:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if on_gpu and distributed.is_nccl_available() else "gloo")
    try:
        yield replace(job, device=device, rank=distributed.get_rank())
    finally:
        distributed.destroy_process_group()


def _write_curve(path: Path, curve: list[dict[str, float]]) -> None:
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(curve[-1]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(curve)


def _card(recipe: Recipe, job: Job, history: _History, scores: dict[str, float]) -> Card:
    processes = distributed.get_world_size() if distributed.is_initialized() else 1
    on_gpu = job.device.type == "cuda"
    hardware = (
        torch.cuda.get_device_name(job.device) if on_gpu else f"CPU ({torch.get_num_threads()} threads)"
    )
    data = f"The images in {job.images.name}." if job.images else recipe.data
    if job.speckle is not None:
        data += f" The patterns were {len(job.speckle)} recorded frames."
    if job.patterns is not None:
        data += f" The patterns were one fixed set of {len(job.patterns)}."
    return Card(
        recipe.name, recipe.architecture, recipe.settings, data, recipe.limits, job.seed, history.step,
        round(history.minutes, 1), round(history.cpu_minutes, 1), f"{processes} × {hardware}",
        history.started_from, scores,
    )  # fmt: skip
