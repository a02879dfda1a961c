"""The losses that serve every captioner. Neither waits for the device, so a whole step can be a CUDA graph."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reelcache.models.captioner import Captioner, Captions, select_rows
from reelcache.models.search import forbid_specials, mask_through_first_end, roll_out
from reelcache.runs.settings import ObjectiveSettings
from reelcache.train.objectives.reward import CiderReward


def cross_entropy(model: Captioner, batch: dict[str, Any], *, label_smoothing: float = 0.0) -> tuple[Tensor, Tensor]:
    """The weighted mean over words, twice: as the loss, and as the figure to report."""
    captions = Captions(batch["words"], batch["owners"], batch["positions"], batch.get("active"))
    logits = model.teacher_forced(model.encode(batch["videos"]), captions)
    losses = functional.cross_entropy(logits, batch["targets"], reduction="none", label_smoothing=label_smoothing)
    loss = (losses * batch["weights"]).sum()
    return loss, loss


def self_critical(
    model: Captioner, batch: dict[str, Any], *, reward: CiderReward, settings: ObjectiveSettings, max_tokens: int
) -> tuple[Tensor, Tensor]:
    """REINFORCE with a baseline (Rennie et al. 2017), and the mean reward of the samples.

    Dropout is off, so that the gradient is that of the policy which drew the samples.
    """
    model.eval()
    rows, samples = batch["rows"], settings.samples
    drawn = samples + 1 if settings.baseline == "greedy" else samples
    context = model.encode(batch["videos"])
    slots = torch.arange(len(rows) * drawn, device=rows.device)
    detached = select_rows({key: value.detach() for key, value in context.items()}, slots // drawn)
    captions = roll_out(
        model, detached, slots % drawn == samples, steps=max_tokens + 1, temperature=settings.temperature
    )
    captions = captions.unflatten(0, (len(rows), drawn))
    rewards = reward(rows, captions)
    advantages = advantage(rewards, greedy=settings.baseline == "greedy")

    targets = captions[:, :samples].flatten(0, 1).T
    words = functional.pad(targets, (0, 0, 1, -1), value=model.specials.start)
    running = mask_through_first_end(targets.T, model.specials.end).T
    weights = (running * advantages.flatten()).flatten() / running.sum()
    everywhere = torch.arange(running.numel(), device=rows.device)
    positions = everywhere if rows.is_cuda else everywhere[running.flatten()]
    logits = model.teacher_forced(context, Captions(words, slots[: words.shape[1]] // samples, positions))
    logits = forbid_specials(logits / settings.temperature, model.specials)
    losses = functional.cross_entropy(logits, targets.flatten()[positions], reduction="none")
    return (losses * weights[positions]).sum(), rewards[:, :samples].mean()


def advantage(rewards: Tensor, *, greedy: bool) -> Tensor:
    """Each sample's reward (B, K) less the greedy caption's, which comes last, or the mean of the other samples."""
    if greedy:
        return rewards[:, :-1] - rewards[:, -1:]
    return rewards - (rewards.sum(dim=1, keepdim=True) - rewards) / (rewards.shape[1] - 1)
