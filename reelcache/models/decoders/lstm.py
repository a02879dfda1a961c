"""The one-layer LSTM caption decoder of both papers, with optional attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.captioner import Captioner, Captions, Context, State, Videos
from reelcache.models.decoders.transformer import split_heads
from reelcache.runs.settings import ModelSettings

# At full strength the video's vector saturates the gates early on. Beside hints, little of it is needed.
_VIDEO_BESIDE_HINTS = 0.04


class Encoded(NamedTuple):
    """``vector`` (B, width); with attention, also ``memory`` (B, L, hidden) and which of its rows are real (B, L)."""

    vector: Tensor
    memory: Tensor | None = None
    mask: Tensor | None = None


def lstm_cell(input_gates: Tensor, hidden_gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The LSTM update from gate pre-activations (N, 4H), in ``nn.LSTM``'s order."""
    # No public function fuses this without also doing the two products, which are shared between steps here.
    if cell.is_cuda and hasattr(torch.ops.aten, "_thnn_fused_lstm_cell"):
        hidden, cell, _ = torch.ops.aten._thnn_fused_lstm_cell(input_gates, hidden_gates, cell)
        return hidden, cell
    entry, forget, candidate, output = (input_gates + hidden_gates).chunk(4, dim=1)
    cell = torch.addcmul(forget.sigmoid() * cell, entry.sigmoid(), candidate.tanh())
    return output.sigmoid() * cell.tanh(), cell


class LstmCaptioner(Captioner):
    """CMG joins the video's vector to the word at every step; ResCap (``first_input``) feeds it once, as a word.

    A linear map of a join is a sum of linear maps, so the video's share of the gates is computed once per video.
    """

    capturable = True

    def __init__(self, encoder: nn.Module, settings: ModelSettings, words: int, *, first_input: bool = False) -> None:
        super().__init__()
        hidden = settings.hidden
        self.encoder, self.first_input = encoder, first_input
        self.embedding = nn.Embedding(words, hidden)
        self.word_gates = nn.Linear(hidden, 4 * hidden)
        self.hidden_gates = nn.Linear(hidden, 4 * hidden, bias=False)
        self.video_gates = None if first_input else nn.Linear(encoder.width, 4 * hidden, bias=False)  # type: ignore[arg-type]
        self.video_scale = _VIDEO_BESIDE_HINTS if settings.hinted else 1.0
        self.attention = _Attention(hidden, settings.dropout) if settings.attention else None
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(hidden, words)
        nn.init.uniform_(self.output.weight, -0.1, 0.1)
        nn.init.normal_(self.embedding.weight, std=0.5)

    def _word_layers(self) -> tuple[nn.Embedding, nn.Linear]:
        return self.embedding, self.output

    def encode(self, videos: Videos) -> Context:
        encoded = self.encoder(videos)
        vector, memory, mask = encoded if isinstance(encoded, tuple) else Encoded(encoded)
        zeros = vector.new_zeros(len(vector), self.embedding.embedding_dim)
        if self.video_gates is None:
            gates = self.word_gates(vector)
            hidden, cell = lstm_cell(gates, torch.zeros_like(gates), zeros)
            context = {"hidden": hidden, "cell": cell}
        else:
            context = {"hidden": zeros, "cell": zeros, "gates": self.video_gates(self.video_scale * vector)}
        if self.attention is not None:
            if memory is None or mask is None:
                raise ValueError("attention=true needs an encoder that returns (vector, memory, mask).")
            context |= self.attention.prepare(memory, mask)
        return context

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        hidden, cell = state or (context["hidden"], context["cell"])
        gates = self.word_gates(self.dropout(self.embedding(words)))
        hidden, cell = lstm_cell(
            gates + context["gates"] if "gates" in context else gates, self.hidden_gates(hidden), cell
        )
        top = hidden
        if self.attention is not None:
            top = self.attention.merge(hidden, self.attention.read(hidden[:, None], context)[:, 0])
        return self.output(self.dropout(top)), (hidden, cell)

    def teacher_forced(self, context: Context, captions: Captions) -> Tensor:
        steps, count = captions.words.shape
        active = captions.active or [count] * steps
        words = torch.cat([row[:running] for row, running in zip(captions.words, active, strict=True)])
        gates = self.word_gates(self.dropout(self.embedding(words)))
        if "gates" in context:
            gates = gates + context["gates"].index_select(0, torch.cat([captions.owners[:n] for n in active]))
        hidden, cell = (context[key].index_select(0, captions.owners) for key in ("hidden", "cell"))
        states = []
        for step_gates in gates.split(active):
            if (running := len(step_gates)) < len(hidden):
                hidden, cell = hidden[:running], cell[:running]
            hidden, cell = lstm_cell(step_gates, self.hidden_gates(hidden), cell)
            states.append(hidden if running == count else functional.pad(hidden, (0, 0, 0, count - running)))
        grid = torch.stack(states)
        top = grid.flatten(0, 1).index_select(0, captions.positions)
        if self.attention is not None:
            memory = {key: context[key].index_select(0, captions.owners) for key in ("keys", "values", "mask")}
            read = self.attention.read(grid.transpose(0, 1), memory).transpose(0, 1)
            top = self.attention.merge(top, read.flatten(0, 1).index_select(0, captions.positions))
        return self.output(self.dropout(top))


class _Attention(nn.Module):
    """Multi-head attention after the recurrence, so that training attends for all steps in one call."""

    def __init__(self, hidden: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key_value = nn.Linear(hidden, hidden), nn.Linear(hidden, 2 * hidden)
        self.mix = nn.Sequential(nn.Dropout(dropout / 2), nn.Linear(2 * hidden, 2 * hidden), nn.GLU())

    def prepare(self, memory: Tensor, mask: Tensor) -> Context:
        # A video with nothing to attend to reads its zeroed rows, as a softmax over none would be NaN.
        keys, values = (self.key_value(memory) * mask[..., None]).chunk(2, dim=-1)
        return {"keys": split_heads(keys), "values": split_heads(values), "mask": mask | ~mask.any(1, keepdim=True)}

    def read(self, states: Tensor, context: Context) -> Tensor:
        """(N, T, H) to (N, T, H)."""
        read = functional.scaled_dot_product_attention(
            split_heads(self.query(states)), context["keys"], context["values"], context["mask"][:, None, None]
        )
        return read.transpose(1, 2).flatten(2)

    def merge(self, states: Tensor, read: Tensor) -> Tensor:
        return states + self.mix(torch.cat([states, read], dim=-1))
