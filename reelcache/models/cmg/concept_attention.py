"""CMG's weakly supervised attention LSTM (eq. 1 to 6), whose attention becomes the localizer's pseudo masks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.captioner import Captioner, Context, State, Videos
from reelcache.models.decoders.lstm import lstm_cell

_UNIT_SCALE_CHANNELS = 512


class Reading(NamedTuple):
    """For K captions of each of B videos: ``hidden`` (T, B, K, H), and ``attention`` (T, B, K, P) over P cells."""

    hidden: Tensor
    attention: Tensor


class ConceptAttention(Captioner):
    def __init__(self, channels: int, words: int, *, hidden: int, dropout: float) -> None:
        super().__init__()
        self.visual, self.query = nn.Linear(channels, hidden), nn.Linear(hidden, hidden, bias=False)  # W_v, W_h
        self.score = nn.Linear(hidden, 1, bias=False)  # W_f
        self.embedding = nn.Embedding(words, hidden)  # W_e
        self.initial = nn.Linear(channels, 2 * hidden)
        self.input_gates = nn.Linear(hidden + channels, 4 * hidden)
        self.hidden_gates = nn.Linear(hidden, 4 * hidden, bias=False)
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden, words))  # W_p
        self.align_video = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU())
        self.align_sentence = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU())
        nn.init.normal_(self.embedding.weight, std=0.5)

    def encode(self, videos: Videos) -> Context:
        """``videos["maps"]["cells"]`` is v, (B, P, C): the cells of all the sampled keyframes."""
        cells = videos["maps"]["cells"].float()
        # Adam moves a gate by the sum of its inputs, so wide cells at unit scale would saturate the LSTM.
        scale = cells.new_full(cells.shape[-1:], min(1, _UNIT_SCALE_CHANNELS / cells.shape[-1]))
        cells = functional.layer_norm(cells, cells.shape[-1:], scale)
        mean = cells.mean(dim=1)
        return {"cells": cells, "keys": self.visual(cells), "mean": mean, "initial": self.initial(mean)}

    def _advance(self, context: Context, state: State, words: Tensor) -> tuple[State, Tensor]:
        """One step of K captions per video; ``words`` is (B, K), and the state (B × K, H)."""
        hidden, cell = state
        queries = self.query(hidden).unflatten(0, words.shape)
        scores = self.score((context["keys"][:, None] + queries[:, :, None]).relu_())[..., 0]
        attention = scores.softmax(dim=-1)  # eq. 1
        joined = torch.cat([self.embedding(words), attention @ context["cells"]], dim=-1).flatten(0, 1)
        return lstm_cell(self.input_gates(joined), self.hidden_gates(hidden), cell), attention  # eq. 2

    def _start(self, context: Context, captions: int) -> State:
        return tuple(part.repeat_interleave(captions, dim=0) for part in context["initial"].chunk(2, dim=1))

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        state, _ = self._advance(context, state or self._start(context, 1), words[:, None])
        return self.output(state[0]), state  # eq. 3

    def read(self, context: Context, words: Tensor) -> Reading:
        """Teacher forcing on ``words`` (T, B, K). Step t's attention is the one that predicts word t + 1."""
        state, hidden, attention = self._start(context, words.shape[2]), [], []
        for step_words in words:
            state, step_attention = self._advance(context, state, step_words)
            hidden.append(state[0].unflatten(0, step_words.shape))
            attention.append(step_attention)
        return Reading(torch.stack(hidden), torch.stack(attention))


def cross_modal_loss(videos: Tensor, sentences: Tensor, *, margin: float) -> Tensor:
    """Eq. 5 as a mean over matching rows (M, D), each against its hardest negative of the other modality."""
    distances = ((videos[:, None] - sentences[None]).square().sum(dim=-1) + 1e-12).sqrt()
    matching = distances.diagonal()
    others = distances.masked_fill(torch.eye(len(videos), dtype=torch.bool, device=videos.device), torch.inf)
    return sum((matching - others.amin(dim=axis) + margin).relu().mean() for axis in (0, 1))  # type: ignore[return-value]


def pseudo_masks(attention: Tensor, *, threshold: float) -> Tensor:
    """Scale attention (..., P) to run from 0 to 255, and keep what reaches ``threshold``. A flat map keeps nothing."""
    low, high = attention.amin(dim=-1, keepdim=True), attention.amax(dim=-1, keepdim=True)
    return (255 * (attention - low) >= threshold * (high - low)) & (high - low > 1e-4 * high)
