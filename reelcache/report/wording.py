"""Makes text fit for a page that will be passed on: short, and silent about the folders of its author's machine."""

import json
import os
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

from markupsafe import Markup

from reelcache.privacy import without_paths

MAX_CHARACTERS = 400


def shortened(value: Any) -> Any:
    """Cut text that is too long to read. The page's own markup and pictures pass."""
    too_long = isinstance(value, str) and not isinstance(value, Markup) and len(value) > MAX_CHARACTERS
    return value[:MAX_CHARACTERS] + "…" if too_long else value


def setting(value: Any) -> str:
    return without_paths(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def clock(seconds: float) -> str:
    """As in 1:02:03.5 or 0:07."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    start = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{start}:{tenths / 10:04.1f}".removesuffix(".0")


def short_names(locations: Sequence[str]) -> list[str]:
    """Each location's last part, with its parent's where two are alike, and its position where that is not enough."""
    paths = [PurePath(urlsplit(place).path if "://" in place else os.path.abspath(place)) for place in locations]
    names = [path.name or "store" for path in paths]
    names = [
        f"{path.parent.name}/{name}" if names.count(name) > 1 else name for path, name in zip(paths, names, strict=True)
    ]
    return [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, start=1)]
