"""Turns a captioner's steps into captions: beam search, and sampling for self-critical training."""

import torch
from torch import Tensor

from reelcache.models.captioner import Captioner, Context, select_rows
from reelcache.models.vocabulary import Specials


def forbid_specials(logits: Tensor, specials: Specials) -> Tensor:
    for token in specials.never:
        logits[:, token] = -torch.inf
    return logits


def mask_through_first_end(tokens: Tensor, end: int) -> Tensor:
    """Which of ``tokens`` (..., T) belong to their caption: its words and its first ``end``."""
    is_end = (tokens == end).long()
    ends_before = is_end.cumsum(dim=-1) - is_end
    return ends_before == 0


def beam_search(model: Captioner, context: Context, *, beam: int, max_tokens: int, length_penalty: float) -> Tensor:
    """The best caption of each video, (B, steps), padded with END and never empty. A beam of 1 is greedy."""
    return ranked_beams(model, context, beam=beam, max_tokens=max_tokens, length_penalty=length_penalty)[0][:, 0]


@torch.no_grad()
def ranked_beams(
    model: Captioner, context: Context, *, beam: int, max_tokens: int, length_penalty: float
) -> tuple[Tensor, Tensor]:
    """Each video's captions (B, beam, steps), best first, and their scores (B, beam). An unused place scores -inf.

    A finished caption keeps its place in the beam. Its score is its log-probability divided by its length, END
    included, to the power ``length_penalty``.
    """
    end, start, _ = model.specials
    first = next(iter(context.values()))
    videos, device = len(first), first.device
    first_rows = torch.arange(videos, device=device)[:, None] * beam
    context = select_rows(context, torch.arange(videos, device=device).repeat_interleave(beam))
    scores = torch.full((videos, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    words = torch.full((videos * beam,), start, device=device)
    history = words.new_empty((videos * beam, 0))
    finished = torch.zeros((videos, beam), dtype=torch.bool, device=device)
    state = None
    for step in range(max_tokens + 1):
        logits, state = model.step(context, state, words)
        log_probabilities = forbid_specials(logits.float().log_softmax(dim=1), model.specials)
        if step == 0:
            log_probabilities[:, end] = -torch.inf
        if step == max_tokens:
            log_probabilities[:, :end] = log_probabilities[:, end + 1 :] = -torch.inf
        gains, candidates = log_probabilities.topk(min(beam, logits.shape[1]), dim=1)
        gains, candidates = gains.unflatten(0, (videos, beam)), candidates.unflatten(0, (videos, beam))
        # A finished caption has one continuation, END at no cost, and it outranks every other candidate.
        stays = finished[..., None] & (torch.arange(gains.shape[2], device=device) == 0)
        totals = scores[..., None] + gains.masked_fill(finished[..., None], -torch.inf).masked_fill(stays, 0)
        chosen = totals.masked_fill(stays, torch.inf).flatten(1).topk(beam, dim=1).indices
        scores = totals.flatten(1).gather(1, chosen)
        words = candidates.masked_fill(finished[..., None], end).flatten(1).gather(1, chosen).flatten()
        parents = (first_rows + chosen // gains.shape[2]).flatten()
        state = model.select_state(state, parents)
        history = torch.cat([history.index_select(0, parents), words[:, None]], dim=1)
        finished = (words == end).view(videos, beam) & scores.isfinite()
        if (finished | ~scores.isfinite()).all():
            break
    lengths = (history != end).sum(dim=1).view(videos, beam) + 1
    scores, order = (scores / lengths**length_penalty).sort(dim=1, descending=True, stable=True)
    return history[first_rows + order], scores


@torch.no_grad()
def roll_out(model: Captioner, context: Context, greedy: Tensor, *, steps: int, temperature: float = 1.0) -> Tensor:
    """A caption (N, at most ``steps``) for each row of ``context``: sampled, except where ``greedy`` (N,)."""
    words = torch.full_like(greedy, model.specials.start, dtype=torch.long)
    running, state, history = torch.ones_like(greedy), None, []
    for _ in range(steps):
        logits, state = model.step(context, state, words)
        logits = forbid_specials(logits.float(), model.specials)
        # Inverting the cumulative distribution needs one random number per row, and no wait for the host.
        cumulative = (logits / temperature).softmax(dim=1).cumsum(dim=1)
        draws = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
        sampled = torch.searchsorted(cumulative, draws, right=True)[:, 0].clamp(max=logits.shape[1] - 1)
        # Rounding in a parallel sum can give a forbidden word a sliver of the range.
        best = greedy | logits.gather(1, sampled[:, None])[:, 0].isinf()
        words = torch.where(best, logits.argmax(dim=1), sampled).masked_fill(~running, model.specials.end)
        running = words != model.specials.end
        history.append(words)
        if not words.is_cuda and not running.any():
            break
    return torch.stack(history, dim=1)
