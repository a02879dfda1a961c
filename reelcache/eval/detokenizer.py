"""Turns the tokenizer's symbols back into ordinary text, without changing any score."""

import re

from reelcache.captions.tokenizer import tokenize

_BRACKETS = {"-lrb-": "(", "-rrb-": ")", "-lsb-": "[", "-rsb-": "]", "-lcb-": "{", "-rcb-": "}"}
_SYMBOL = re.compile("|".join(_BRACKETS))
# Each matches a space that the tokenizer puts inside ordinary text.
_ADDED_SPACE = re.compile(
    "|".join(
        [
            r"(?<=\w) (?=(?:n't|'s|'m|'d|'re|'ve|'ll)(?!\w))",
            r"(?<=\bgon) (?=na\b)|(?<=\bwan) (?=na\b)|(?<=\bgot) (?=ta\b)|(?<=\blem) (?=me\b)|(?<=\bgim) (?=me\b)",
            r"(?<=\b[ldj]') (?=\w)|(?<=(?<!\w)'t) (?=is\b|was\b)",
            r"(?<=[(\[{]) | (?=[)\]}])",
            r"(?<=\$) (?=\d)|(?<=\d) (?=%)",
        ]
    )
)


def detokenize(caption: str) -> str:
    """``-lsb- music -rsb- i do n't know`` gives ``[music] i don't know``. The result has the same tokens."""
    tokens = tokenize(caption)
    text = _SYMBOL.sub(lambda symbol: _BRACKETS[symbol[0]], caption)
    if tokenize(text) != tokens:  # The bracket of a smiley is scored by itself.
        text = " ".join(_SYMBOL.sub(lambda symbol: f" {_BRACKETS[symbol[0]]} ", caption).split())
    for space in reversed(list(_ADDED_SPACE.finditer(text))):
        closed = text[: space.start()] + text[space.end() :]
        if tokenize(closed) == tokens:
            text = closed
    return text if tokenize(text) == tokens else caption
