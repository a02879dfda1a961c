"""Finds the arrays in the feature files that other tools write."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.captions.ids import match_ids, some
from reelcache.errors import ReelcacheError, unknown

KEYS_ATTRIBUTE = "reelcache_keys"
"""Set to "ids" on an exported HDF5 file whose keys are item ids, so that the id "7" does not come back as "video7"."""

# video_features writes {id}_{suffix}.npy, with the frame rate and the times in files beside it.
_TOOL_SUFFIXES = ("_timm", "_resnet", "_clip", "_r21d", "_s3d", "_vggish", "_raft", "_rgb", "_flow")
_TIMES_SUFFIX, _FPS_SUFFIX = "_timestamps_ms", "_fps"
_ID_LISTS = ("ids", "id", "video_ids", "video_id", "vids", "names", "keys")
_STACKS = ("feats", "features", "vfeats", "sfeats")


@dataclass(frozen=True)
class ForeignArray:
    """One video's array in a foreign file. ``numbered`` means that a bare number N stands for ``videoN``."""

    key: str
    file: Path
    load: Callable[[], np.ndarray]
    load_milliseconds: Callable[[], np.ndarray] | None = None
    numbered: bool = False


def _load_npy(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise ReelcacheError(f"{path} is not a whole .npy file of numbers: {error}") from error


def npy_entries(path: Path, suffix: str | None, known: Collection[str]) -> list[ForeignArray]:
    """The files ``{id}{suffix}.npy`` below a folder, or a lone one."""
    root, found = (path, sorted(path.rglob("*.npy"))) if path.is_dir() else (path.parent, [path])
    stems = {file.relative_to(root).as_posix().removesuffix(".npy"): file for file in found}
    stems = {stem: file for stem, file in stems.items() if not any(part.startswith(".") for part in stem.split("/"))}
    timed = {stem.removesuffix(_TIMES_SUFFIX): file for stem, file in stems.items() if stem.endswith(_TIMES_SUFFIX)}
    companions = {key + ending for key in timed for ending in (_TIMES_SUFFIX, _FPS_SUFFIX)}
    stems = {stem: file for stem, file in stems.items() if stem not in companions}
    suffix = _shared_suffix(path, list(stems), known) if suffix is None else suffix
    keys = {stem.removesuffix(suffix): file for stem, file in stems.items() if stem.endswith(suffix)}
    if not keys:
        raise ReelcacheError(f"{path} holds no files named ID{suffix}.npy.")
    return [
        ForeignArray(key, file, partial(_load_npy, file), partial(_load_npy, timed[key]) if key in timed else None)
        for key, file in keys.items()
    ]


def _shared_suffix(path: Path, stems: list[str], known: Collection[str]) -> str:
    endings = {"_" + stem.rpartition("_")[2] if "_" in stem else "" for stem in stems}
    if not stems or match_ids(stems, known):
        return ""
    if endings <= set(_TOOL_SUFFIXES):
        if len(endings) > 1:
            raise ReelcacheError(f"{path} holds several features: {some(sorted(endings))}. Choose one with --suffix.")
        return endings.pop()
    ending = min(endings)
    return ending if len(endings) == 1 and match_ids((stem.removesuffix(ending) for stem in stems), known) else ""


def hdf5_entries(path: Path, stack: ExitStack, dataset: str | None, ids: Sequence[str] | None) -> list[ForeignArray]:
    """A dataset for each video, or the rows of one (N, ...) dataset with a list of N ids."""
    import h5py

    datasets: dict[str, Any] = {}
    try:
        root = stack.enter_context(h5py.File(stack.enter_context(path.open("rb")), "r"))
        root.visititems(
            lambda name, node: datasets.update({name: node.shape} if isinstance(node, h5py.Dataset) else {})
        )
    except (OSError, RuntimeError) as error:
        raise ReelcacheError(f"{path} is not a folder of .npy files or a whole HDF5 file: {error}") from error
    if "reelcache_format" in root.attrs:
        raise ReelcacheError(
            f"{path} is already a reelcache store. Use it as it is, or merge it with `reelcache pack`."
        )

    def load(name: str, row: Any = ()) -> np.ndarray:
        try:
            return np.asarray(root[name][row])
        except OSError as error:
            raise ReelcacheError(f"{path}: cannot read {name!r}: {error}") from error

    numbered = root.attrs.get(KEYS_ATTRIBUTE) != "ids"
    listed = next((name for name in _ID_LISTS if name in datasets and root[name].dtype.kind in "SOiu"), None)
    names = [name for name in datasets if name != listed]
    if not names:
        raise ReelcacheError(f"{path} holds no arrays.")
    if not (listed or dataset or ids is not None or set(names) <= set(_STACKS)):
        return [ForeignArray(name, path, partial(load, name), numbered=numbered) for name in names]
    if dataset is None and len(stacks := [name for name in names if len(datasets[name] or ()) > 1]) != 1:
        raise ReelcacheError(f"{path} holds {some(names, 8)}. Choose the (N, T, D) array with --dataset.")
    dataset = dataset or stacks[0]
    if dataset not in names or not datasets[dataset]:
        raise ReelcacheError(unknown(f"array in {path}", dataset, names[:20]))
    if ids is None and listed is None:
        raise ReelcacheError(f"{path} does not say whose rows {dataset!r} holds. Give one id a line with --ids FILE.")
    if ids is None:
        values = load(str(listed)).ravel().tolist()
        ids = [value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value) for value in values]
    if len(ids) != datasets[dataset][0]:
        raise ReelcacheError(f"{path}: {dataset!r} has {datasets[dataset][0]} rows, but there are {len(ids)} ids.")
    return [ForeignArray(key, path, partial(load, dataset, row), numbered=numbered) for row, key in enumerate(ids)]
