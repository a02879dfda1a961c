"""One pass of Whisper's greedy decoding over a batch of spectrograms, with a single run of its encoder."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    LogitsProcessorList,
    SuppressTokensAtBeginLogitsProcessor,
    SuppressTokensLogitsProcessor,
    WhisperTimeStampLogitsProcessor,
)
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from reelcache.errors import UsageError, unknown

# Whisper's authors call a window speechless when the model says so and is also unsure of the words that it gives.
_MAX_NO_SPEECH_PROBABILITY = 0.6
_MIN_MEAN_LOG_PROBABILITY = -1.0


@dataclass(frozen=True)
class Decoded:
    """``tokens`` are words and timestamps, without the prompt and the end. ``overflowed`` ones mean nothing."""

    tokens: list[int]
    overflowed: bool


class GreedyWhisper(nn.Module):
    """Gives the tokens of transformers' ``generate``, which runs the encoder three times to do so."""

    def __init__(self, model: Any, *, language: str | None) -> None:
        super().__init__()
        self.model, self.config = model, model.generation_config
        self.first_timestamp: int = self.config.no_timestamps_token_id + 1
        self.languages: dict[str, int] = getattr(self.config, "lang_to_id", None) or {}
        self.language_token, self.task_token = self._prompt_tokens(language or getattr(self.config, "language", None))
        takes = inspect.signature(model.get_decoder().forward).parameters
        self.cache_name = "cache" if "cache" in takes else "past_key_values"  # transformers 5 has had both.

    def _prompt_tokens(self, language: str | None) -> tuple[int | None, int | None]:
        """The language, unless it is to be detected, and the task. A model of English alone has neither."""
        if not self.languages:
            if language is not None:
                raise UsageError("it knows English alone. Leave language= out.")
            return None, None
        task = getattr(self.config, "task", None)
        if language is None and task is None:
            forced = dict(getattr(self.config, "forced_decoder_ids", None) or ())
            return forced.get(1), forced.get(2)
        task_token = self.config.task_to_id[task or "transcribe"]
        if language is None:
            return None, task_token
        code = TO_LANGUAGE_CODE.get(language.lower(), language.lower().strip("<|>"))
        if f"<|{code}|>" not in self.languages:
            raise UsageError(unknown("language", language, [name.strip("<|>") for name in self.languages]))
        return self.languages[f"<|{code}|>"], task_token

    def forward(self, spectrograms: Tensor, languages: Tensor | None) -> tuple[list[Decoded], Tensor | None]:
        """Decode (N, bands, 3000). Also gives each row's language token, which is detected unless it is passed."""
        count, device, end = len(spectrograms), spectrograms.device, self.config.eos_token_id
        heard = self.model.get_encoder()(spectrograms.to(self.model.dtype)).last_hidden_state
        tokens = torch.full((count, 1), self.config.decoder_start_token_id, device=device)
        logits, cache = self._next_logits(tokens, heard, None)
        no_speech = logits.softmax(dim=1)[:, self.config.no_timestamps_token_id - 1]
        if self.languages:
            languages = self._languages(logits) if languages is None else languages
            tokens = torch.column_stack([tokens, languages])
            if self.task_token is not None:
                tokens = torch.column_stack([tokens, torch.full_like(languages, self.task_token)])
            logits, cache = self._next_logits(tokens[:, 1:], heard, cache)
        prompt_length = tokens.shape[1]
        rules = self._rules(prompt_length, str(device))
        running = torch.ones(count, dtype=torch.bool, device=device)
        log_probability, lengths = torch.zeros((2, count), device=device)
        while True:
            best = rules(tokens, logits).log_softmax(dim=1).max(dim=1)
            log_probability += best.values.where(running, 0)
            lengths += running
            tokens = torch.column_stack([tokens, best.indices.where(running, end)])
            running &= tokens[:, -1] != end
            if tokens.shape[1] == self.model.config.max_target_positions or not running.any():
                break
            logits, cache = self._next_logits(tokens[:, -1:], heard, cache)
        speechless = (no_speech > _MAX_NO_SPEECH_PROBABILITY) & (log_probability / lengths < _MIN_MEAN_LOG_PROBABILITY)
        rows = tokens[:, prompt_length:].masked_fill(speechless[:, None], end).tolist()
        return [
            Decoded([token for token in row if token != end], overflowed)
            for row, overflowed in zip(rows, log_probability.isnan().tolist(), strict=True)
        ], languages

    def _next_logits(self, tokens: Tensor, heard: Tensor, cache: Any) -> tuple[Tensor, Any]:
        decoder = self.model.get_decoder()
        result = decoder(input_ids=tokens, encoder_hidden_states=heard, use_cache=True, **{self.cache_name: cache})
        return self.model.proj_out(result.last_hidden_state[:, -1]).float(), result[self.cache_name]

    def _languages(self, first_logits: Tensor) -> Tensor:
        choices = list(self.languages.values()) if self.language_token is None else [self.language_token]
        tokens = torch.tensor(choices, device=first_logits.device)
        return tokens[first_logits[:, tokens].argmax(dim=1)]

    def _rules(self, prompt_length: int, device: str) -> Any:
        rules = LogitsProcessorList()
        if at_first := self.config.begin_suppress_tokens:
            rules.append(SuppressTokensAtBeginLogitsProcessor(at_first, prompt_length, device=device))
        if always := self.config.suppress_tokens:
            rules.append(SuppressTokensLogitsProcessor(always, device=device))
        rules.append(WhisperTimeStampLogitsProcessor(self.config, prompt_length))
        return rules
