"""Reads a store on the Hugging Face Hub, through the Hub's download addresses."""

import re
from typing import Any
from urllib.parse import unquote

import huggingface_hub as hub
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import build_hf_headers

from reelcache.cache_schema.container.remote import RemoteFiles
from reelcache.errors import ReelcacheError, UsageError

_ADDRESS = re.compile(r"hf://(?:(dataset|space|model)s/)?([\w.-]+/[\w.-]+)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?")


def _parts(path: str) -> tuple[str, str, dict[str, Any]]:
    """The repository, the path within it, and the Hub client's arguments for its type and revision."""
    if not (match := _ADDRESS.fullmatch(path)) or match[2].startswith("datasets/"):
        raise UsageError(f"{path} is not of the form hf://datasets/USER/NAME[@REVISION]/features.h5.")
    return match[2], match[4] or "", {"repo_type": match[1], "revision": match[3] and unquote(match[3])}


class HubFiles(RemoteFiles):
    """The token goes to the Hub alone: aiohttp drops it when it is redirected to another host."""

    def __init__(self, location: str) -> None:
        if hub.constants.HF_HUB_OFFLINE:
            raise ReelcacheError(f"Cannot fetch {location}, as HF_HUB_OFFLINE is set. Unset it, or give a local copy.")
        super().__init__("https://")
        self._options = self._options | {"headers": build_hf_headers(library_name="reelcache")}

    def _url(self, path: str) -> str:
        repository, name, options = _parts(path)
        try:
            return hub.hf_hub_url(repository, name, **options)
        except ValueError as error:
            raise UsageError(f"{path}: {error}") from None

    def _hint(self, error: BaseException) -> str:
        if getattr(error, "status", None) in (401, 403):
            return " Check its name. If it is private or gated, run `hf auth login` or set HF_TOKEN."
        return ""

    def names(self, folder: str) -> list[str]:
        repository, name, options = _parts(folder)
        try:
            return [entry.path.rpartition("/")[2] for entry in hub.HfApi().list_repo_tree(repository, name, **options)]
        except EntryNotFoundError:
            raise FileNotFoundError(folder) from None
        except Exception as error:  # The Hub's client has used several HTTP libraries.
            raise self._refusal(folder, error) from error
