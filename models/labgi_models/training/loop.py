"""The one training loop: seeded, resumable, and distributed under torchrun."""

import csv
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch
from rich.progress import Progress
from torch import distributed, nn

from labgi_models.atomic import replacing
from labgi_models.compute import placed
from labgi_models.errors import ModelError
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
    if (job.images or job.speckle is not None) and not recipe.takes_user_data:
        raise ModelError(
            f"The recipe {recipe.name} makes its own data: leave out the images and the speckle."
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
        run = {"seed": job.seed, "images": str(job.images or ""), "speckle": job.speckle is not None}
        history = _History()
        if optimiser and checkpoint.exists():
            saved = torch.load(checkpoint, job.device, weights_only=True)
            if saved["run"] != run:
                raise ModelError(f"{checkpoint} is of another run ({saved['run']}). Choose another folder.")
            try:
                network.load_state_dict(saved["network"])
                optimiser.restore(saved["optimiser"])
            except (RuntimeError, ValueError) as error:
                raise ModelError(
                    f"{checkpoint} is of another network than the recipe now trains. The weights beside it "
                    "still work. To train, choose another folder."
                ) from error
            history = _History(**saved["history"])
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
                with replacing(checkpoint) as partial, partial.open("wb") as file:
                    torch.save({**state, "history": asdict(history), "run": run}, file)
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
    return Card(
        recipe.name, recipe.architecture, recipe.settings, data, recipe.limits, job.seed, history.step,
        round(history.minutes, 1), round(history.cpu_minutes, 1), f"{processes} × {hardware}",
        history.started_from, scores,
    )  # fmt: skip
