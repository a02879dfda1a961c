"""Embeddings of text, by a sentence encoder or by the text side of a joint model."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from reelcache.cache_schema.records import Annotation
from reelcache.errors import ReelcacheError
from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Annotations, Stored
from reelcache.extract.kinds.hf.checkpoint import Checkpoint
from reelcache.extract.weights import Origin

if TYPE_CHECKING:
    from torch import nn

CAPTIONS = "captions"
_PAD_TO_MULTIPLE = 16
_DEFAULT_MAX_TOKENS = 512
_POOLINGS = {"cls": "cls_token", "mean": "mean_tokens", "max": "max_tokens", "lasttoken": "lasttoken"}


@dataclass(frozen=True, kw_only=True)
class HfText(Extractor):
    """A vector for each caption or, with of=transcript, for each line of that feature. Needs the hf extra.

    MODEL is a sentence encoder, or a joint model such as SigLIP, whose text side gives what ``pool=joint`` matches.
    """

    shape: ClassVar[str] = "(texts, D)"
    batch_rows: ClassVar[int] = 256

    model: str
    of: str = CAPTIONS
    layer: int | None = None
    weights: str | None = None

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model, self.weights, tokenizer=True)

    def origin(self) -> Origin:
        return self._checkpoint.origin

    def input(self) -> Annotations | Stored:
        return Annotations() if self.of == CAPTIONS else Stored(feature=self.of)

    @cached_property
    def _tokenizer(self) -> Any:
        tokenizer = self._checkpoint.part("AutoTokenizer", padding_side="right")
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:  # transformers makes one up for a folder with none.
            raise ReelcacheError(f"{self.model} has no tokenizer. Save its own into the folder with save_pretrained().")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer

    @cached_property
    def _sentence_settings(self) -> dict[str, Any]:
        return _json(self._checkpoint.folder / "sentence_bert_config.json") or {}

    def prepare(self, rows: Any) -> dict[str, np.ndarray]:
        """Map strings, or a list of one annotation, to tokens. A text that is too long for the model is cut."""
        texts = [str(text) for text in (rows[0].captions if len(rows) and isinstance(rows[0], Annotation) else rows)]
        if not texts:
            return {"input_ids": np.zeros((0, 0), np.int64)}
        config, tokenizer = self._checkpoint.config.get_text_config(), self._tokenizer
        positions = getattr(config, "max_position_embeddings", _DEFAULT_MAX_TOKENS)
        limit = self._sentence_settings.get("max_seq_length") or min(tokenizer.model_max_length, positions)
        # SigLIP learnt from lower-case texts, padded to their full length, with the padding in plain sight.
        siglip = config.model_type.startswith("siglip")
        if siglip or self._sentence_settings.get("do_lower_case"):
            texts = [text.lower() for text in texts]
        tokens = tokenizer(texts, truncation=True, max_length=limit, return_attention_mask=not siglip)
        longest = max(map(len, tokens["input_ids"]))
        length = limit if siglip else min(limit, longest + -longest % _PAD_TO_MULTIPLE)
        options = {"max_length": length, "return_attention_mask": not siglip, "return_tensors": "np"}
        return dict(tokenizer.pad(tokens, padding="max_length", **options))

    def network(self) -> "nn.Module":
        from reelcache.extract.networks.hf.text import TextNetwork, require_unseen_padding

        model = self._checkpoint.load(unused=("vision_model", "audio_model", "decoder"))
        pooling, unit = ("joint", False) if hasattr(model, "get_text_features") else self._sentence_pooling()
        if pooling != "joint" and self._checkpoint.traits.modality != "text":
            raise ReelcacheError(f"{self.model} is no encoder of text. Name a sentence encoder, or a joint model.")
        if self.layer is not None:
            pooling, unit = "mean", False
        encoder = model.encoder if getattr(model.config, "is_encoder_decoder", False) else model
        network = TextNetwork(encoder, pooling=pooling, unit=unit, layer=self.layer)
        require_unseen_padding(network, self.prepare(["a"]))
        return network

    def _sentence_pooling(self) -> tuple[str, bool]:
        """How sentence-transformers pools the model's tokens, and whether it scales the result to length 1."""
        folder = self._checkpoint.folder
        steps = {step["type"].rpartition(".")[2]: step["path"] for step in _json(folder / "modules.json") or ()}
        if not steps:
            return "mean", False
        config = _json(folder / steps.get("Pooling", "1_Pooling") / "config.json") or {}
        flagged = [key.removeprefix("pooling_mode_") for key in config if "pooling_mode_" in key and config[key]]
        modes = [mode for mode, flag in _POOLINGS.items() if config.get("pooling_mode") == mode or flagged == [flag]]
        if len(modes) != 1 or steps.keys() - {"Transformer", "Pooling", "Normalize"}:
            raise ReelcacheError(
                f"{self.model} has the steps {', '.join(steps)}. Only one pooling of {', '.join(_POOLINGS)} and a "
                "normalisation are supported."
            )
        return modes[0], "Normalize" in steps

    def finish(self, fields: dict[str, Any]) -> dict[str, np.ndarray]:
        return {"values": fields["values"]} if self.of == CAPTIONS else fields


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else None
