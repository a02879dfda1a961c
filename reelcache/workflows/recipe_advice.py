"""Rewords a step's error for a recipe, which has keys where the commands have options."""

import contextlib
import re
from collections.abc import Iterator

from reelcache.errors import ReelcacheError

_KEYS = {
    "extract": {
        "feature": "features",
        "accept-partial": "accept_partial",
        **{name: name for name in ("preset", "weights", "format", "reader", "overwrite")},
    },
    "annotate": {
        "split": "splits",
        "id-map": "id_map",
        **{name: name for name in ("columns", "encoding", "shift", "add", "overwrite")},
    },
    "concepts": {"set": "settings", "feature": "feature", "classes": "classes"},
    "train": {"set": "settings", "feature": "features", "model": "model", "init": "init", "sentences": "sentences"},
    "evaluate": {"split": "split", "include-seen": "include_seen"},
}
# A whole command that the error quotes is still the way to go on, and keeps its options.
_COMMAND_OR_OPTION = re.compile(r"`reelcache [^`]*`|: reelcache .*|(?<![\w/-])--([a-z][a-z-]*)(?: ([\w.-]+=[\w=,-]+))?")


@contextlib.contextmanager
def in_words_of(table: str) -> Iterator[None]:
    """Name the key of a recipe, preferably one of ``table``, for each option that an error recommends."""

    def reworded(match: re.Match[str]) -> str:
        option, value = match.groups()
        if option in ("out", "store"):
            return f"`{option}` at the top of the recipe"
        for name in (table, *_KEYS):
            if key := _KEYS[name].get(option):
                return f"{value} in `{key}` of [{name}]" if value else f"`{key}` of [{name}]"
        return match[0]

    try:
        yield
    except ReelcacheError as error:
        error.args = (_COMMAND_OR_OPTION.sub(reworded, str(error)),)
        raise
