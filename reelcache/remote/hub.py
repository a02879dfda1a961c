"""Reads files on the Hugging Face Hub, through the Hub's download addresses."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import aiohttp
import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import build_hf_headers

from reelcache.errors import HOW_TO_LOG_IN, ReelcacheError, UsageError
from reelcache.remote.retries import StatusError
from reelcache.remote.server import Ask, Server, T

_EXPIRED = (400, 401, 403, 410)  # How servers of files refuse a signature that is too old.
_ADDRESS = re.compile(r"hf://(?:(dataset|space|model)s/)?([\w.-]+/[\w.-]+)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?")


def _parts(path: str) -> tuple[str, str, dict[str, Any]]:
    """The repository, the path within it, and the Hub client's arguments for its type and revision."""
    if not (match := _ADDRESS.fullmatch(path)) or match[2].startswith("datasets/"):
        raise UsageError(f"{path} is not of the form hf://datasets/USER/NAME[@REVISION]/features.h5.")
    return match[2], match[4] or "", {"repo_type": match[1], "revision": match[3] and unquote(match[3])}


@contextmanager
def _asking_the_hub() -> Iterator[None]:
    """The Hub's client has used several HTTP libraries. This gives their errors the form that is retried or named."""
    try:
        yield
    except HfHubHTTPError as error:
        raise StatusError(error.response.status_code, error.response.headers) from None
    except ValueError:
        raise
    except Exception as error:
        raise ConnectionError(str(error) or type(error).__name__) from error


class _Resolved(NamedTuple):
    """Where a file's bytes are, which for a large file is a signed address, and the commit that they are of."""

    url: str
    commit: str | None
    version: str


class Hub(Server):
    """The Hub limits how often it is asked where a file is, so each answer is kept until it stops working."""

    def __init__(self) -> None:
        if hub.constants.HF_HUB_OFFLINE:
            raise ReelcacheError("Cannot fetch from the Hub, as HF_HUB_OFFLINE is set. Unset it, or give a local copy.")
        super().__init__("https://")
        self._resolved: dict[str, _Resolved] = {}

    def _resolve(self, path: str, commit: str | None) -> _Resolved:
        repository, name, options = _parts(path)
        if commit:
            options["revision"] = commit
        try:
            url = hub.hf_hub_url(repository, name, **options)
        except ValueError as error:
            raise UsageError(f"{path}: {error}") from None
        with _asking_the_hub():
            # By default the client also accepts a description for its Xet protocol in place of an address.
            found = hub.get_hf_file_metadata(url, library_name="reelcache", headers={"Accept": "*/*"})
        self._resolved[path] = _Resolved(found.location, found.commit_hash, found.etag or "")
        return self._resolved[path]

    def _ask_once(self, path: str, ask: Ask[T]) -> T:
        known = self._resolved.get(path)
        if known:
            try:
                return self._ask_with_credentials(known.url, ask)
            except aiohttp.ClientResponseError as error:
                if error.status not in _EXPIRED:
                    raise
        # An upload since must not put another file under a reader that knows this one's layout.
        return self._ask_with_credentials(self._resolve(path, known.commit if known else None).url, ask)

    def _ask_with_credentials(self, url: str, ask: Ask[T]) -> T:
        """The token goes to the Hub alone. aiohttp drops it when it is redirected to another host."""
        is_the_hub = urlsplit(url)[:2] == urlsplit(hub.constants.ENDPOINT)[:2]
        return self._ask_at(url, ask, headers=build_hf_headers(library_name="reelcache") if is_the_hub else {})

    def _hint(self, error: BaseException) -> str:
        return f" {HOW_TO_LOG_IN}" if getattr(error, "status", None) in (401, 403) else ""

    def names(self, folder: str) -> list[str]:
        repository, name, options = _parts(folder)

        def list_folder() -> list[str]:
            with _asking_the_hub():
                entries = list(hub.HfApi().list_repo_tree(repository, name, **options))
            return [entry.path.rpartition("/")[2] for entry in entries]

        return self._with_retries(folder, list_folder)

    def forget(self, place: str) -> None:
        """Ask the Hub anew for this file, which may have been uploaded again since."""
        self._resolved.pop(place, None)

    def version(self, path: str) -> str:
        """The hash of a file that has been asked for, as ``files_below`` gives it too."""
        return self._resolved[path].version

    def files_below(self, folder: str, *, deep: bool) -> list[tuple[str, int, str]]:
        """Each file's path from the folder, its size and its version. Nothing lies below a file."""
        repository, name, options = _parts(folder)

        def list_folder() -> list[Any]:
            with _asking_the_hub():
                return list(hub.HfApi().list_repo_tree(repository, name or None, recursive=deep, **options))

        try:
            files = [entry for entry in self._with_retries(folder, list_folder) if hasattr(entry, "blob_id")]
        except FileNotFoundError:
            return []
        start = len(name) + 1 if name else 0
        for one in files:
            self._resolved.pop(f"{folder}/{one.path[start:]}", None)
        return [(one.path[start:], one.size, one.lfs.sha256 if one.lfs else one.blob_id) for one in files]
