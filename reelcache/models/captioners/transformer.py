"""A transformer that attends over each feature's mean and over all its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.captioner import Captioner, Captions, Context, State, Videos, select_rows
from reelcache.models.decoders.transformer import DecoderLayer
from reelcache.models.encoders import ContextEncoder
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings
from reelcache.settings import require_within


class Transformer(Captioner):
    capturable = True
    default_settings: ClassVar = {"schedule": "cosine", "epochs": 12}

    @dataclass(frozen=True, kw_only=True)
    class Settings(ModelSettings):
        layers: int = 2
        attention: bool = True
        hidden: int = 256
        dropout: float = 0.4

        def __post_init__(self) -> None:
            super().__post_init__()
            require_within(self, 1, 48, "layers")

    def __init__(self, inputs: Sequence[ModelInput], settings: Settings, words: int) -> None:
        super().__init__()
        width = settings.hidden
        self.encoder = ContextEncoder(inputs, settings)
        self.embedding, self.places = nn.Embedding(words, width), nn.Embedding(settings.max_words + 1, width)
        # A residual stream bears less dropout than the features and the output do.
        self.layers = nn.ModuleList(DecoderLayer(width, settings.dropout / 2) for _ in range(settings.layers))
        self.dropout = nn.Dropout(settings.dropout / 2)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Dropout(settings.dropout), nn.Linear(width, words))
        for table in (self.embedding, self.places):
            nn.init.normal_(table.weight, std=0.3)

    def _word_layers(self) -> tuple[nn.Embedding, nn.Linear]:
        return self.embedding, self.output[-1]  # type: ignore[return-value]

    def encode(self, videos: Videos) -> Context:
        """An absent feature's mean is a row of zeros, so there is always something to attend to."""
        vector, rows, real = self.encoder(videos)
        memory = vector.unflatten(1, (len(self.encoder.inputs), -1))
        mask = torch.ones_like(memory[..., 0], dtype=torch.bool)
        if rows is not None:
            memory, mask = torch.cat([memory, rows], dim=1), torch.cat([mask, real], dim=1)
        memory = functional.layer_norm(memory, memory.shape[-1:])
        memories = {
            f"memory{number}": layer.get_submodule("memory")(memory) for number, layer in enumerate(self.layers)
        }
        return memories | {"mask": mask}

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        # In an ensemble, another member may carry a caption on past the last place.
        place = 0 if state is None else min(state[0][0].shape[2], self.places.num_embeddings - 1)
        rows, caches = self.dropout(self.embedding(words) + self.places.weight[place])[:, None], []
        for number, layer in enumerate(self.layers):
            rows, cache = layer(rows, context[f"memory{number}"], context["mask"], state and state[number])
            caches.append(cache)
        return self.output(rows[:, 0]), caches

    def teacher_forced(self, context: Context, captions: Captions) -> Tensor:
        (steps, count), positions = captions.words.shape, captions.positions
        # Padding comes last, where no word attends to it, and so may be a copy of any row.
        numbers = torch.arange(len(positions), device=positions.device)
        sources = positions.new_zeros(steps * count).scatter_reduce(0, positions, numbers, "amin", include_self=False)
        sources, targets = sources.view(steps, count).T.flatten(), positions % count * steps + positions // count
        layout = {
            "spread": lambda rows: rows.index_select(0, sources).unflatten(0, (count, steps)),
            "gather": lambda grid: grid.flatten(0, 1).index_select(0, targets),
        }
        context = select_rows(context, captions.owners)
        words = captions.words.flatten().index_select(0, positions)
        rows = self.dropout(self.embedding(words) + self.places(positions // count))
        for number, layer in enumerate(self.layers):
            rows, _ = layer(rows, context[f"memory{number}"], context["mask"], **layout)
        return self.output(rows)
