"""Downloads a file of weights from a direct link, and checks it by its published hash."""

import hashlib
import logging
import re
import shutil
from pathlib import Path

from reelcache.atomic import alone_in, clear_leftovers, publishing
from reelcache.errors import ReelcacheError
from reelcache.extract.machine_cache import remembered_of_files

logger = logging.getLogger(__name__)


def hash_in_name(url: str) -> str | None:
    """By torch's convention, a name such as ``resnet18-5c106cde.pth`` ends in the first digits of its SHA-256."""
    match = re.search(r"-([0-9a-f]{8,64})\.pth$", url)
    return match[1] if match else None


def download_path(url: str) -> Path:
    """Where torch itself keeps this file, so that a copy which another library has fetched is found."""
    import torch

    return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])


def downloaded(url: str, sha256: str) -> Path:
    """The file, whose hash begins with ``sha256``. Jobs that want it at once take turns, and one downloads it."""
    path = download_path(url)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with alone_in(path.parent, lock=f".{path.name}.lock"):
            if not path.exists():
                _download(url, sha256, path)
                return path
    if not remembered_of_files("sha256", [path], lambda: _sha256(path), str).startswith(sha256):
        raise ReelcacheError(f"{path} does not have the published hash. Delete it, and it is downloaded again")
    return path


def _download(url: str, sha256: str, path: Path) -> None:
    from reelcache.remote.reading import RemoteFile

    logger.info("Downloading %s to %s", url, path.parent)
    clear_leftovers(path.parent)
    with publishing(path) as draft:
        with RemoteFile(url) as source, draft.open("wb") as target:
            shutil.copyfileobj(source, target)
        if not (found := _sha256(draft)).startswith(sha256):
            raise ReelcacheError(f"what came has the SHA-256 {found[: len(sha256)]}, and not the published {sha256}")


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
