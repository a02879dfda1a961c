"""``lm:NAME``: a frozen language model, which reads the video as a few learned tokens before the caption."""

import functools
import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import xxhash
from torch import Tensor, nn
from torch.nn import functional

from reelcache.errors import ReelcacheError
from reelcache.models.captioner import Captioner, Captions, Context, State, Videos
from reelcache.models.decoders.pretrained import Pieces, load_language_model
from reelcache.models.encoders import ContextEncoder
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings
from reelcache.settings import require_within

_LENGTH_GROUPS = 3


@functools.cache
def language_captioner(name: str) -> type[Captioner]:
    return type("Language", (_Language,), {"name": name, "Vocabulary": type("Pieces", (Pieces,), {"name": name})})


class _Adapter(nn.Module):
    """LoRA (Hu et al. 2021): a low-rank addition to a frozen linear layer, which begins as zero."""

    def __init__(self, layer: Any, rank: int) -> None:
        super().__init__()
        outputs, inputs = layer.weight.shape if isinstance(layer, nn.Linear) else layer.weight.T.shape
        self.down, self.up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.up.weight)
        layer.register_forward_hook(lambda _, given, result: result + self.up(self.down(given[0])))


class _Language(Captioner):
    name: ClassVar[str]
    digest: Tensor
    # A repeated phrase is so likely that a length penalty would reward it.
    default_settings: ClassVar = {"schedule": "cosine", "epochs": 5, "length_penalty": 0.0}

    @dataclass(frozen=True, kw_only=True)
    class Settings(ModelSettings):
        prefix: int = 4
        adapter_rank: int = 8
        dropout: float = 0.3

        def __post_init__(self) -> None:
            super().__post_init__()
            require_within(self, 1, 100, "prefix")
            require_within(self, 0, 256, "adapter_rank")
            if self.attention:
                raise ValueError("a language model reads each feature's mean, so attention must be false.")

    def __init__(self, inputs: Sequence[ModelInput], settings: Settings, words: int) -> None:
        super().__init__()
        frozen = load_language_model(self.name)
        self.frozen, self.words = frozen.requires_grad_(False).eval(), words
        takes = inspect.signature(frozen.base_model.forward).parameters
        self.cache_name = "cache" if "cache" in takes else "past_key_values"  # transformers 5 has had both.
        if self.cache_name not in takes:
            raise ReelcacheError(f"lm:{self.name} has no key-value cache. Choose another model.")
        positions = getattr(frozen.config, "max_position_embeddings", None) or math.inf
        if settings.prefix + self.Vocabulary([]).max_tokens(settings.max_words) >= positions:
            raise ReelcacheError(
                f"lm:{self.name} reads at most {positions} tokens, which is too few for captions of "
                f"{settings.max_words} words. Choose another model, or have them cut with --set max_words=N."
            )
        table = frozen.get_input_embeddings().weight
        self.scale = float(table.std())
        self.encoder = ContextEncoder(inputs, settings)
        self.bridge = nn.Sequential(
            nn.Linear(self.encoder.width, settings.prefix * table.shape[1]), nn.Unflatten(1, (settings.prefix, -1))
        )
        layers = [part for part in frozen.base_model.modules() if type(part).__name__ in ("Linear", "Conv1D")]
        self.adapters = nn.ModuleList(_Adapter(part, settings.adapter_rank) for part in layers if settings.adapter_rank)
        digest = xxhash.xxh3_128()
        for _, weight in sorted(frozen.named_parameters(), key=lambda entry: entry[0]):
            digest.update(weight.contiguous().numpy().data)
        self.register_buffer("digest", torch.tensor(list(digest.digest()), dtype=torch.uint8))
        self.register_state_dict_post_hook(_drop_frozen)
        self.register_load_state_dict_pre_hook(_supply_frozen)
        self._require_plain_head()

    @torch.no_grad()
    def _require_plain_head(self) -> None:
        """Training applies the output layer itself, to real words only. That must be all that the model does."""
        words = torch.arange(2)[None]
        own = self.frozen.get_output_embeddings()(self.frozen.base_model(input_ids=words).last_hidden_state)
        both = self.frozen(input_ids=words).logits
        if not torch.allclose(own, both, rtol=1e-3, atol=1e-3):
            raise ReelcacheError(f"lm:{self.name} rescales its logits, which is not supported. Choose another model.")
        if not torch.allclose(self.frozen(input_ids=words[:, :1]).logits, both[:, :1], rtol=1e-3, atol=1e-3):
            raise ReelcacheError(f"lm:{self.name} looks at later words, so it is no causal language model.")

    def train(self, mode: bool = True) -> "_Language":
        super().train(mode)
        self.frozen.eval()
        return self

    def encode(self, videos: Videos) -> Context:
        return {"prefix": self.scale * self.bridge(self.encoder(videos).vector).float()}

    def step(self, context: Context, state: State | None, words: Tensor) -> tuple[Tensor, State]:
        rows = self.frozen.get_input_embeddings()(words[:, None])
        rows = torch.cat([context["prefix"], rows], dim=1) if state is None else rows
        result = self.frozen.base_model(inputs_embeds=rows, use_cache=True, **{self.cache_name: state})
        return self._logits(result.last_hidden_state[:, -1]), result[self.cache_name]

    def select_state(self, state: State, rows: Tensor) -> State:
        state.reorder_cache(rows)
        return state

    def teacher_forced(self, context: Context, captions: Captions) -> Tensor:
        prefix, (steps, count) = context["prefix"].index_select(0, captions.owners), captions.words.shape
        rows = torch.cat([prefix, self.frozen.get_input_embeddings()(captions.words.T)], dim=1)
        # Captions come longest first, so later groups have less padding to compute.
        size, states = math.ceil(count / _LENGTH_GROUPS), []
        for first in range(0, count, size):
            length = sum(running > first for running in captions.active or [count] * steps)
            group = rows[first : first + size, : prefix.shape[1] + length]
            hidden = self.frozen.base_model(inputs_embeds=group, use_cache=False).last_hidden_state
            states.append(functional.pad(hidden[:, prefix.shape[1] :], (0, 0, 0, steps - length)))
        return self._logits(torch.cat(states).transpose(0, 1).flatten(0, 1).index_select(0, captions.positions))

    def _logits(self, states: Tensor) -> Tensor:
        """The logits of the tokenizer's tokens. Some models pad their output layer with further rows."""
        head = self.frozen.get_output_embeddings()
        if not torch.is_autocast_enabled("cpu"):
            return head(states)[:, : self.words]
        return functional.linear(states, self._centred_head, None if head.bias is None else head.bias[: self.words])

    @functools.cached_property
    def _centred_head(self) -> Tensor:
        """GPT-2's logits lie near -70, too large for bfloat16 to tell apart. Less their mean, they say the same."""
        weight = self.frozen.get_output_embeddings().weight[: self.words]
        return (weight - weight.mean(dim=0)).bfloat16()


def _drop_frozen(_: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    for key in [key for key in state if key.startswith(prefix + "frozen.")]:
        del state[key]


def _supply_frozen(module: _Language, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if not state[prefix + "digest"].cpu().equal(module.digest.cpu()):
        raise ReelcacheError(f"lm:{module.name} has other weights than when the run was trained.")
    state |= module.frozen.state_dict(prefix=prefix + "frozen.")
