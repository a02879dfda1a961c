"""The epoch loop of every model here: schedule, weight averaging, early stopping, the metrics file and resuming."""

import contextlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from reelcache.atomic import replace_file
from reelcache.devices import float32_as
from reelcache.errors import ReelcacheError, import_extra
from reelcache.progress import Progress
from reelcache.runs.folder import CHECKPOINT, METRICS
from reelcache.runs.settings import FitSettings
from reelcache.seals import digest
from reelcache.train.loop.checkpoint import load_tensors, save_tensors
from reelcache.train.loop.stepper import Batch, Objective, Stepper

logger = logging.getLogger(__name__)

Metrics = dict[str, float]
Weights = dict[str, Tensor]

# On a handful of videos, an epoch is too few steps to tell a plateau from a slow start.
_STEPS_BEFORE_STOPPING = 150
_WARM_UP_SHARE = 0.03
# An epoch may take less time than saving it, so saving gets at most this share of the time.
_SAVING_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Task:
    """``rank`` orders the epochs by their metrics.

    ``keep`` gets the best weights at each save, and a record of the epochs. ``key`` ties the saved files to their run.
    """

    name: str
    model: nn.Module
    objective: Objective
    figure: str = "loss"
    steps_per_epoch: int
    batches: Callable[[np.random.Generator], Iterable[Batch]]
    validate: Callable[[], Metrics] | None
    rank: Callable[[Metrics], tuple[float, ...]]
    key: str = ""
    keep: Callable[[Weights, dict[str, Any]], None] = lambda weights, record: None


@contextlib.contextmanager
def training_on(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch and allow TF32, leaving the caller's state as it was."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        _seed(device, seed)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(float32_as("tf32"))
        yield


def _seed(device: torch.device, seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def _copy_into(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


class Fit:
    """Each epoch is seeded by its number, so that a resumed run goes exactly as an unbroken one would on a CPU."""

    def __init__(self, task: Task, settings: FitSettings, folder: Path, progress: Progress) -> None:
        self._task, self._settings, self._folder, self._progress = task, settings, folder, progress
        self._stepper = Stepper(task.model, task.objective, settings)
        self._parameters = [parameter.data for parameter in self._stepper.parameters]
        self._average = [parameter.clone() for parameter in self._parameters] if settings.average_epochs else []
        self._best: Weights = {}
        self.history: list[Metrics] = []
        self.was_finished = False
        self._board = None
        if settings.tensorboard:
            board = import_extra("torch.utils.tensorboard", extra="tensorboard")
            self._board = board.SummaryWriter(folder / "tensorboard")

    @property
    def best(self) -> Metrics:
        return max(self.history, key=self._task.rank) if self._task.validate else self.history[-1]

    def run(self, on_epoch: Callable[[Metrics], None] | None = None) -> Metrics:
        """Train until done, leave the best weights in the model, and return that epoch's metrics."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if (self._folder / CHECKPOINT).exists():
            self._restore()
            self.was_finished = self._is_done()
            state = "is finished" if self.was_finished else "resumes"
            logger.info("%s %s after epoch %d", self._task.name, state, len(self.history))
        save_after = 0.0
        while not self._is_done():
            metrics = self._epoch(len(self.history) + 1)
            self._write_metrics()
            if self._is_done() or time.monotonic() >= save_after:
                started = time.monotonic()
                self._save()
                save_after = started + (time.monotonic() - started) / _SAVING_SHARE
            self._report(metrics)
            if on_epoch is not None:
                on_epoch(dict(metrics))
        if self._board is not None:
            self._board.close()
        self._task.model.load_state_dict(self._best)
        self._task.model.eval()
        return self.best

    def _is_done(self) -> bool:
        epochs = len(self.history)
        if not epochs or epochs >= self._settings.epochs:
            return bool(epochs)
        settled = epochs * self._task.steps_per_epoch >= _STEPS_BEFORE_STOPPING
        return settled and epochs - self.best["epoch"] >= self._settings.patience

    def _epoch(self, epoch: int) -> Metrics:
        task, device, started = self._task, self._parameters[0].device, time.perf_counter()
        random = np.random.default_rng([self._settings.seed, epoch])
        _seed(device, int(random.integers(2**62)))
        task.model.train()
        total = torch.zeros((), device=device)
        for done, batch in enumerate(task.batches(random), start=1):
            step = (epoch - 1) * task.steps_per_epoch + done
            self._stepper.rate.fill_(self._rate(step))
            total += self._stepper(batch)
            if self._average:
                horizon = min(1 + step / 10, max(1.0, self._settings.average_epochs * task.steps_per_epoch))
                get_ema_multi_avg_fn(1 - 1 / horizon)(self._average, self._parameters, step)
            self._progress(f"{task.name} epoch {epoch}", done, task.steps_per_epoch)
        metrics = {"epoch": epoch, task.figure: total.item() / task.steps_per_epoch}
        if not math.isfinite(metrics[task.figure]):
            raise ReelcacheError(
                f"The {task.figure} became {metrics[task.figure]} in epoch {epoch}. "
                "Lower the learning rate, and check imported features for NaN."
            )
        metrics["train_seconds"] = time.perf_counter() - started
        task.model.eval()
        with torch.no_grad(), self._averaged():
            metrics |= task.validate() if task.validate else {}
            self.history.append(metrics)
            if self.best is metrics:
                self._best = {key: value.clone() for key, value in task.model.state_dict().items()}
        metrics["seconds"] = time.perf_counter() - started
        return metrics

    def _rate(self, step: int) -> float:
        if self._settings.schedule == "constant":
            return self._settings.learning_rate
        share = (step - 0.5) / (self._settings.epochs * self._task.steps_per_epoch)
        return self._settings.learning_rate * min(1, share / _WARM_UP_SHARE) * (1 + math.cos(math.pi * share)) / 2

    @contextlib.contextmanager
    def _averaged(self) -> Iterator[None]:
        """Copies in place, since captured graphs hold the parameters' addresses."""
        if not self._average:
            yield
            return
        current = [parameter.clone() for parameter in self._parameters]
        _copy_into(self._parameters, self._average)
        try:
            yield
        finally:
            _copy_into(self._parameters, current)

    def _report(self, metrics: Metrics) -> None:
        figures = {key: value for key, value in metrics.items() if key != "epoch" and "seconds" not in key}
        shown = [
            f"{key.replace('Bleu_', 'BLEU-').replace('_', ' ')} "
            + (f"{value:.3f}" if key.endswith("loss") else f"{100 * value:.1f}")
            for key, value in figures.items()
            if key not in ("val_Bleu_1", "val_Bleu_2", "val_Bleu_3", "val_ROUGE_L")
        ]
        mark = " *" if self.best is metrics and self._task.validate else ""
        logger.info(
            "%s epoch %d: %s (%.1f s)%s", self._task.name, metrics["epoch"], ", ".join(shown), metrics["seconds"], mark
        )
        if self._board is not None:
            for key, value in figures.items():
                self._board.add_scalar(key, value, metrics["epoch"])

    def _write_metrics(self) -> None:
        replace_file(self._folder / METRICS, "".join(json.dumps(line) + "\n" for line in self.history).encode())

    def _save(self) -> None:
        moments = self._stepper.optimizer.state_dict()["state"]
        groups = {
            "model": self._task.model.state_dict(),
            "best": self._best,
            "average": {str(index): value for index, value in enumerate(self._average)},
            "optimizer": {f"{index}/{key}": value for index, state in moments.items() for key, value in state.items()},
        }
        save_tensors(self._folder / CHECKPOINT, groups, {"run": self._task.key, "history": self.history})
        self._keep()

    def _keep(self) -> None:
        record = {"run": self._task.key, "epochs": len(self.history), "history": digest(self.history)}
        self._task.keep(self._best, self.best | record)

    def _restore(self) -> None:
        groups, record = load_tensors(self._folder / CHECKPOINT)
        self.history = record["history"]
        self._task.model.load_state_dict(groups["model"])
        self._best = groups["best"]
        for index, value in enumerate(self._average):
            value.copy_(groups["average"][str(index)])
        for name, value in groups["optimizer"].items():
            number, _, key = name.partition("/")
            parameter = self._stepper.parameters[int(number)]
            self._stepper.optimizer.state[parameter][key] = value.to(parameter.device)
        self._write_metrics()
        self._keep()  # A kill may have come between the checkpoint and the weights.
