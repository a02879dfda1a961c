"""Finds, identifies and loads pretrained weights."""

import contextlib
import logging
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from reelcache.errors import ReelcacheError, UsageError, login_advice
from reelcache.extract.downloads import download_path, downloaded, hash_in_name
from reelcache.extract.machine_cache import remembered_of_files

if TYPE_CHECKING:
    from torch import Tensor, nn

logger = logging.getLogger(__name__)

RANDOM = "random"
_COMMIT = "[0-9a-f]{40}"


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where a kind's weights come from. Without ``hub_repo`` or ``sha256`` the user has to fetch them.

    With ``sha256``, which may be only the first digits of that hash, ``where`` is the direct link to one file.
    With one of ``hub_files`` the weights are that file; with several they are the folder that holds them.
    ``revision`` is a branch, tag or commit of ``hub_repo``.
    """

    where: str
    licence: str
    hub_repo: str | None = None
    hub_files: tuple[str, ...] = ("model.safetensors",)
    revision: str | None = None
    sha256: str | None = None

    @classmethod
    def of_link(cls, url: str, *, licence: str) -> "Origin":
        """The file downloads by itself if its name gives a hash to check it by."""
        return cls(where=url, licence=licence, sha256=hash_in_name(url))

    @property
    def downloads(self) -> bool:
        return bool(self.hub_repo or self.sha256)

    def files(self, folder: Path) -> list[Path]:
        """The files of a folder that count as the weights."""
        return [folder / name for name in self.hub_files]

    def cached(self) -> Path | None:
        """The weights that would be downloaded, if they are on this machine already."""
        if self.sha256:
            return path if (path := download_path(self.where)).exists() else None
        from huggingface_hub import try_to_load_from_cache

        found = [try_to_load_from_cache(str(self.hub_repo), name, revision=self.revision) for name in self.hub_files]
        paths = [Path(path) for path in found if isinstance(path, str)]
        if len(paths) < len(found):
            return None
        return paths[0] if len(paths) == 1 else paths[0].parent

    def fetch(self) -> Path:
        """The weights, downloaded if need be."""
        if self.sha256:
            return downloaded(self.where, self.sha256)
        from huggingface_hub import hf_hub_download

        if cached := self.cached():
            return cached
        paths = [Path(hf_hub_download(str(self.hub_repo), name, revision=self.revision)) for name in self.hub_files]
        return paths[0] if len(paths) == 1 else paths[0].parent


@dataclass(frozen=True)
class Pin:
    """Which commit of a hub model to use: the ``revision`` that was asked for, or else the one that was ``recorded``.

    That is how the feature was made so far, in the form ``REPOSITORY@COMMIT``.
    """

    revision: str | None = None
    recorded: str | None = None

    def fetch(self, origin: Origin) -> Path:
        if self.revision:
            return replace(origin, revision=self.revision).fetch()
        repository, _, commit = (self.recorded or "").partition("@")
        if repository == origin.hub_repo and re.fullmatch(_COMMIT, commit):
            try:
                return replace(origin, revision=commit).fetch()
            except Exception:  # Another commit may have the same bytes, which the fingerprint will tell.
                logger.warning("Cannot get %s, so another commit is used if its weights are the same.", self.recorded)
        return origin.fetch()


UNPINNED = Pin()


def commit_of(location: str, origin: Origin | None) -> str | None:
    """``REPOSITORY@COMMIT`` for weights in the hub's cache, which keeps each commit in a folder of its name."""
    match = re.search(f"/snapshots/({_COMMIT})(/|$)", Path(location).as_posix())
    return f"{origin.hub_repo}@{match[1]}" if match and origin else None


def locate_weights(feature: str, choice: str | None, origin: Origin | None, pin: Pin = UNPINNED) -> str:
    """Resolve a ``weights=`` option to ``random`` or an existing path, downloading when it is unset."""
    if pin.revision and not (choice is None and origin and origin.hub_repo):
        raise UsageError(f"{feature}: revision= is for weights from the Hugging Face Hub, which these are not.")
    if choice == RANDOM:
        return choice
    advice = f" Get them from {origin.where} (licence: {origin.licence})." if origin else ""
    advice += f" Pass them with --weights {feature}=PATH."
    if choice is not None:
        path = Path(choice).expanduser()
        if not path.exists():
            raise ReelcacheError(f"{feature}: there are no weights at {choice!r}.{advice}")
        return str(path.absolute())
    if origin is None or not origin.downloads:
        raise ReelcacheError(f"{feature} needs weights, which cannot be downloaded automatically.{advice}")
    try:
        return str(pin.fetch(origin))
    except Exception as error:  # The hub client raises its own errors, httpx's and OSError.
        cause = str(error).strip().partition("\n")[0]
        if origin.sha256:
            cause = "the server has no such file" if isinstance(error, FileNotFoundError) else cause.rstrip(".")
            raise ReelcacheError(f"{feature}: cannot get its weights ({cause}).{advice}") from error
        wanted = f"{origin.hub_repo} at the revision {pin.revision}" if pin.revision else origin.hub_repo
        raise ReelcacheError(f"{feature}: cannot download {wanted} ({cause}).{login_advice(error)}{advice}") from error


def digest_weights(location: str, origin: Origin | None) -> str:
    """Hash the bytes of located weights; of a folder, the files that ``origin`` names, or else all of them."""
    if location == RANDOM:
        return RANDOM
    path = Path(location)
    files = [path]
    if path.is_dir():
        files = origin.files(path) if origin else sorted(path.rglob("*"))
    if missing := [file for file in files if not file.exists()]:
        raise ReelcacheError(f"The weights folder {location} has no {missing[0].name}.")
    files = [file for file in files if file.is_file()]
    return remembered_of_files("digests", files, lambda: _digest(files), str)


def _digest(files: Sequence[Path]) -> str:
    digest = xxhash.xxh3_128()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(1 << 22):
                digest.update(block)
    return digest.hexdigest()


def read_checkpoint(path: str) -> dict[str, Any]:
    """Read a safetensors or ``torch.save`` file onto the CPU without running any code from it."""
    import safetensors.torch

    from reelcache.torch_files import read_torch_file

    try:
        checkpoint = safetensors.torch.load_file(path) if path.endswith(".safetensors") else read_torch_file(path)
    except (safetensors.SafetensorError, pickle.UnpicklingError, OSError) as error:
        raise ReelcacheError(
            f"{path} is not a checkpoint of plain tensors ({type(error).__name__}). Is the download complete?"
        ) from error
    if not isinstance(checkpoint, dict):
        raise ReelcacheError(f"{path} holds a {type(checkpoint).__name__}, not a state dict.")
    return checkpoint


def load_strictly(network: "nn.Module", state: Mapping[str, "Tensor"], *, path: str) -> None:
    """Load ``state``, naming each missing, unexpected or misshapen key. Batch-norm step counters are optional."""
    counter = "num_batches_tracked"
    wanted = {key: value for key, value in network.state_dict().items() if not key.endswith(counter)}
    given = {key: value for key, value in state.items() if not key.endswith(counter)}
    faults = {
        "missing": [key for key in wanted if key not in given],
        "unexpected": [key for key in given if key not in wanted],
        "misshapen": [key for key in wanted if key in given and given[key].shape != wanted[key].shape],
    }
    if any(faults.values()):
        detail = "; ".join(f"{fault}: {', '.join(keys)}" for fault, keys in faults.items() if keys)
        raise ReelcacheError(f"{path} is not a checkpoint of this network. Keys {detail}.")
    network.load_state_dict(given, strict=False)


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    """Build a network in here, so that ``weights=random`` is the same every time and the caller's seed survives."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
