"""The tokens that Whisper gives for one window, and whether to believe that they were spoken."""

import math
from statistics import fmean

# Whisper's authors call a window speechless when the model says so and is also unsure of the words that it gives.
_MAX_NO_SPEECH_PROBABILITY = 0.6
_MIN_MEAN_LOG_PROBABILITY = -1.0
# Over music the model seldom says so, but it can tell neither the language nor the first word.
_MIN_LANGUAGE_PROBABILITY = 0.75
_MIN_FIRST_WORD_LOG_PROBABILITY = math.log(0.08)
_PHRASE_TOKENS = 16  # It then gives a stock phrase, such as "Thanks for watching!", and is sure of the rest of that.
_LOOP_TOKENS = 100  # So many tokens of text in a row that only repeat earlier ones are a loop.


class Hypothesis:
    """``add`` tokens until it is ``over``. Those below ``end_token`` are text, and those above it timestamps."""

    def __init__(self, *, end_token: int, no_speech_probability: float, language_probability: float) -> None:
        self.over = self.loops = False
        self._end_token = end_token
        self._no_speech_probability, self._language_probability = no_speech_probability, language_probability
        self._tokens: list[int] = []
        self._log_probabilities: list[float] = []
        self._pairs: set[tuple[int, int]] = set()  # Of tokens of text that have followed each other.
        self._last_text = -1
        self._repeats: set[int] = set()  # Positions in `_tokens`.
        self._last_new = self._repeats_in_a_row = 0

    @property
    def overflowed(self) -> bool:
        return math.isnan(sum(self._log_probabilities))

    def add(self, token: int, log_probability: float) -> None:
        if self.over:
            return
        if token < self._end_token:
            if (self._last_text, token) in self._pairs:
                self._repeats.add(len(self._tokens))
                self._repeats_in_a_row += 1
            else:
                self._last_new, self._repeats_in_a_row = len(self._tokens), 0
            self._pairs.add((self._last_text, token))
            self._last_text = token
        self._tokens.append(token)
        self._log_probabilities.append(log_probability)
        self.loops = self._repeats_in_a_row >= _LOOP_TOKENS
        self.over = self.loops or token == self._end_token

    def spoken(self) -> list[int]:
        """The text and timestamps up to the end or to a loop, or nothing if the model was guessing."""
        tokens = self._tokens[: self._last_new] if self.loops else self._tokens
        return [] if self._is_a_guess(len(tokens)) else [token for token in tokens if token != self._end_token]

    def _is_a_guess(self, length: int) -> bool:
        # The model is sure of whatever it repeats, which says nothing of the sound.
        new = [(self._tokens[at], self._log_probabilities[at]) for at in range(length) if at not in self._repeats]
        of_text = [score for token, score in new if token < self._end_token]
        if not of_text:
            return self.loops
        doubts_words = fmean(score for _, score in new) < _MIN_MEAN_LOG_PROBABILITY
        doubts_language = self._language_probability < _MIN_LANGUAGE_PROBABILITY
        says_little = len(of_text) <= _PHRASE_TOKENS
        if self.loops:
            return doubts_words or (doubts_language and says_little)
        hears_no_speech = self._no_speech_probability > _MAX_NO_SPEECH_PROBABILITY
        if hears_no_speech and doubts_words:
            return True
        doubts_start = hears_no_speech or of_text[0] < _MIN_FIRST_WORD_LOG_PROBABILITY
        return doubts_language and doubts_start and (says_little or doubts_words)
