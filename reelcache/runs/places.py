"""How a run notes where its store and its models are, without telling a folder's name or a URL.

A *place* is a path relative to the run, with a checksum for each name, or the checksum of a whole location. The first
is found by listing folders, wherever the two have moved together. The second is found only by this user.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from reelcache.atomic import replace_file
from reelcache.seals import digest
from reelcache.user_folders import state_folder

_HIDDEN_NAME, _HIDDEN_LOCATION = re.compile("#[0-9a-f]{16}"), re.compile("@[0-9a-f]{16}")


def split_revision(name: str) -> tuple[str, str | None]:
    """The two parts of a language model's ``NAME[,revision=REVISION]``."""
    name, _, revision = name.partition(",revision=")
    return name, revision or None


def short_model_name(model: str) -> tuple[str, Path | None]:
    """A captioner's name as a run gives it, and the folder that this leaves out, if it is a language model's."""
    model = split_revision(model)[0] if model.startswith("lm:") else model
    folder = Path(model.removeprefix("lm:")).expanduser()
    if model.startswith("lm:") and os.path.isdir(folder):
        return f"lm:{folder.resolve().name}", folder.resolve()
    return model, None


def places_of(location: str | os.PathLike[str], run_folder: Path) -> list[str]:
    if "://" in os.fspath(location):
        return [hidden(os.fspath(location))]
    path = Path(location).expanduser().resolve()
    return [hidden(os.path.relpath(path, run_folder.resolve())), hidden(str(path))]


def remember_location(location: str | os.PathLike[str]) -> None:
    """Let this user's runs find it again. A URL with a signature or a password is not written down."""
    text = os.fspath(location)
    if "://" not in text:
        text = str(Path(text).expanduser().resolve())
    elif text != without_secrets(text):
        return
    _write_note(hidden(text), text)


def leave_out_paths(whole: dict[str, Any], shared: dict[str, Any], *, run_key: str) -> dict[str, Any]:
    """Give back ``shared``, which is ``whole`` without its paths, and note the two for this user."""
    if shared != whole:
        _write_note(digest([run_key, shared]), json.dumps(whole))
    return shared


def with_own_paths(shared: dict[str, Any], *, run_key: str) -> dict[str, Any]:
    """A part of a run's description with its paths, if it was this user who left them out."""
    whole = _read_note(digest([run_key, shared]))
    return json.loads(whole) if whole else shared


def hidden(place: str) -> str:
    """The place of a path or a URL. One that is hidden already stays as it is."""
    if _HIDDEN_LOCATION.fullmatch(place):
        return place
    if "://" in place or os.path.isabs(place):
        return "@" + digest(without_secrets(place))
    return "/".join(map(_hidden_name, place.split("/")))


def _hidden_name(name: str) -> str:
    return name if name in (".", "..") or _HIDDEN_NAME.fullmatch(name) else "#" + digest(name)


def share_a_place(some: Iterable[str], others: Iterable[str]) -> bool:
    return not set(map(hidden, some)).isdisjoint(map(hidden, others))


def without_secrets(location: str) -> str:
    if "://" not in location:
        return location
    parts = urlsplit(location)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def local_paths(places: Iterable[str], run_folder: Path) -> list[Path]:
    """The paths that exist, among those that the places stand for."""
    paths = []
    for place in (_remembered(place) or place for place in places):
        if "://" not in place:
            path = run_folder.resolve()
            for name in Path(place).parts:
                path = path.parent if name == ".." else _entry(path, name)
            paths.append(path)
    return list(filter(os.path.exists, paths))


def remembered_url(places: Iterable[str]) -> str | None:
    """A URL among the places that this user has named to reelcache before. No other may be fetched."""
    return next((url for place in places if "://" in (url := _remembered(hidden(place)))), None)


def _remembered(place: str) -> str:
    return _read_note(place) if _HIDDEN_LOCATION.fullmatch(place) else ""


def _write_note(name: str, text: str) -> None:
    with contextlib.suppress(OSError):  # Commands then ask for what the note would have told.
        (folder := state_folder() / "places").mkdir(parents=True, exist_ok=True)
        replace_file(folder / name, os.fsencode(text))


def _read_note(name: str) -> str:
    try:
        return os.fsdecode((state_folder() / "places" / name).read_bytes())
    except OSError:
        return ""


def _entry(folder: Path, name: str) -> Path:
    if _HIDDEN_NAME.fullmatch(name):
        with contextlib.suppress(OSError):
            return next((entry for entry in folder.iterdir() if _hidden_name(entry.name) == name), folder / name)
    return folder / name
