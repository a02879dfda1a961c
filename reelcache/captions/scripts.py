"""Scripts that are written without spaces: Chinese, Japanese, Thai, Lao, Burmese and Khmer."""

import re
import unicodedata
from collections.abc import Sequence

_SOUTH_EAST = [chr(code) for code in (*range(0x0E00, 0x0F00), *range(0x1000, 0x10A0), *range(0x1780, 0x1800))]
_LETTERS, _MARKS = ("".join(one for one in _SOUTH_EAST if unicodedata.category(one)[0] == kind) for kind in "LM")
_KANA = "\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9f"
_HAN = "\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_CHARACTER = re.compile(f"[{_LETTERS}{_KANA}{_HAN}][{_MARKS}\u3099\u309a\U000e0100-\U000e01ef]*")
_OTHER_WORD = re.compile(r"[^\W\d_]+")


def is_unspaced(text: str) -> bool:
    """Whether such characters outnumber the other words, as they do not in an English caption that quotes a sign."""
    if text.isascii():
        return False
    rest, count = _CHARACTER.subn(" ", text)
    return count > len(_OTHER_WORD.findall(rest))


def spaced(text: str) -> str:
    """With spaces around each character and its marks, and without these scripts' punctuation."""
    kept = (one if one.isascii() or unicodedata.category(one)[0] != "P" else " " for one in text)
    return _CHARACTER.sub(r" \g<0> ", "".join(kept))


def joined(tokens: Sequence[str]) -> str:
    """The reverse of ``spaced``. Words of several such characters were never split, and keep their spaces."""
    text = " ".join(tokens)
    single = [bool(_CHARACTER.fullmatch(token)) for token in tokens]
    if not is_unspaced(text) or sum(single) < len(_CHARACTER.findall(text)):
        return text
    gaps = ["" if before or after else " " for before, after in zip([True, *single], single, strict=False)]
    return "".join(gap + token for gap, token in zip(gaps, tokens, strict=True))
