"""One pass of Whisper's greedy decoding over a batch of spectrograms, with a single run of its encoder."""

import inspect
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
from reelcache.extract.networks.hf.hypothesis import Hypothesis


class GreedyWhisper(nn.Module):
    """Gives the tokens of transformers' ``generate``, which runs the encoder three times and goes on with a loop."""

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

    def forward(self, spectrograms: Tensor, languages: Tensor | None) -> tuple[list[Hypothesis], Tensor | None]:
        """Decode (N, bands, 3000). Also gives each row's language token, which is detected unless it is passed."""
        count, device = len(spectrograms), spectrograms.device
        heard = self.model.get_encoder()(spectrograms.to(self.model.dtype)).last_hidden_state
        tokens = torch.full((count, 1), self.config.decoder_start_token_id, device=device)
        logits, cache = self._next_logits(tokens, heard, None)
        hypotheses = self._empty_hypotheses(logits)
        if self.languages:
            languages = self._languages(logits) if languages is None else languages
            tokens = torch.column_stack([tokens, languages])
            if self.task_token is not None:
                tokens = torch.column_stack([tokens, torch.full_like(languages, self.task_token)])
            logits, cache = self._next_logits(tokens[:, 1:], heard, cache)
        prompt_length = tokens.shape[1]
        rules = self._rules(prompt_length, str(device))
        while True:
            best = rules(tokens, logits).log_softmax(dim=1).max(dim=1)
            for hypothesis, token, score in zip(hypotheses, best.indices.tolist(), best.values.tolist(), strict=True):
                hypothesis.add(token, score)
            tokens = torch.column_stack([tokens, best.indices])
            if tokens.shape[1] == self.model.config.max_target_positions or all(one.over for one in hypotheses):
                return hypotheses, languages
            logits, cache = self._next_logits(tokens[:, -1:], heard, cache)

    def _empty_hypotheses(self, first_logits: Tensor) -> list[Hypothesis]:
        no_speech = first_logits.softmax(dim=1)[:, self.config.no_timestamps_token_id - 1]
        language = torch.ones_like(no_speech)
        if self.languages:
            language = first_logits[:, list(self.languages.values())].softmax(dim=1).amax(dim=1)
        return [
            Hypothesis(end_token=self.config.eos_token_id, no_speech_probability=one, language_probability=other)
            for one, other in zip(no_speech.tolist(), language.tolist(), strict=True)
        ]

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
