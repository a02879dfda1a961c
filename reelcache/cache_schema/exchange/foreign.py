"""Finds the arrays in the feature files that other tools write."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reelcache.cache_schema.exchange.array_files import PICKLES, READERS, UNNAMED, ArrayFile, open_arrays
from reelcache.captions.ids import match_ids, some
from reelcache.errors import ReelcacheError, unknown

KEYS_ATTRIBUTE = "reelcache_keys"
"""Set to "ids" on an exported HDF5 file whose keys are item ids, so that the id "7" does not come back as "video7"."""

# video_features writes {id}_{suffix}.npy, with the frame rate and the times in files beside it.
_TOOL_SUFFIXES = ("_timm", "_resnet", "_clip", "_r21d", "_s3d", "_vggish", "_raft", "_rgb", "_flow")
_TIMES_SUFFIX, _FPS_SUFFIX = "_timestamps_ms", "_fps"
_ID_LISTS = ("ids", "id", "video_ids", "video_id", "vids", "names", "keys")
_STACKS = ("feats", "features", "vfeats", "sfeats")
_VALUES = (*_STACKS, "values", "feat", "feature", "embedding", "embeddings", UNNAMED)
_TIMES = "times"


@dataclass(frozen=True)
class ForeignArray:
    """One video's array in a foreign file. ``numbered`` means that a bare number N stands for ``videoN``.

    ``load`` gives its values, and perhaps their times in seconds.
    """

    key: str
    file: Path
    load: Callable[[], tuple[np.ndarray, np.ndarray | None]]
    numbered: bool = False


def find_arrays(
    path: Path,
    stack: ExitStack,
    known: Collection[str],
    *,
    suffix: str | None,
    dataset: str | None,
    ids: Sequence[str] | None,
) -> list[ForeignArray]:
    """The arrays of a folder with a file for each video, or of one file of any number of videos."""
    if not path.exists():
        raise ReelcacheError(f"{path} does not exist.")
    if path.is_dir() or _is_of_one_video(path, known, dataset, ids):
        return _file_entries(path, suffix, known, dataset)
    return _entries_within(open_arrays(path, stack), dataset, ids)


def _is_of_one_video(path: Path, known: Collection[str], dataset: str | None, ids: Sequence[str] | None) -> bool:
    if path.suffix.lower() not in READERS or ids is not None:
        return False
    if path.suffix == ".npy":
        return True
    with ExitStack() as stack:
        file = open_arrays(path, stack)
        if (listed := _id_list(file)) and file.peek(listed).ndim:
            return False
        usual = [name for name in file.names if name == dataset or name in _VALUES]
        return path.stem in known or bool(usual and (file.peek(usual[0]).ndim < 3 or match_ids([path.stem], known)))


def _load_video(path: Path, dataset: str | None, milliseconds: Path | None) -> tuple[np.ndarray, np.ndarray | None]:
    with ExitStack() as stack:
        file = open_arrays(path, stack)
        names = [name for name in file.names if name != _TIMES]
        chosen = names if len(names) == 1 else [name for name in names if name in _VALUES]
        if dataset and names != [UNNAMED]:
            if dataset not in names:
                raise ReelcacheError(unknown(f"array in {path}", dataset, names[:20]))
            chosen = [dataset]
        if len(chosen) != 1 or (not dataset and (listed := _id_list(file)) and file.peek(listed).size > 1):
            raise ReelcacheError(
                f"{path} holds {some(names, 8) or 'no arrays'}. Choose the video's array with --dataset or, if these "
                "are ids, name the file itself and not its folder."
            )
        values, times = file.load(chosen[0]), None
        if milliseconds:
            times = open_arrays(milliseconds, stack).load(UNNAMED).astype(np.float64) / 1000
        elif _TIMES in file.names:
            times = file.load(_TIMES)
            if (
                times.dtype.kind not in "iuf"
                or times.shape != np.atleast_2d(values).shape[:1]
                or not np.isfinite(times).all()
            ):
                raise ReelcacheError(f"{path}: 'times' must have the seconds of each row of {chosen[0]!r}.")
        return values, times


def _files_below(folder: Path) -> list[Path]:
    """Beside .npy files, others are taken for strays such as a model's weights."""
    files = [file for file in sorted(folder.rglob("*.*")) if not file.name.startswith(".")]
    for kinds in ([".npy"], READERS, PICKLES):
        if found := [file for file in files if file.suffix.lower() in kinds]:
            return found
    return []


def _file_entries(path: Path, suffix: str | None, known: Collection[str], dataset: str | None) -> list[ForeignArray]:
    """The files ``{id}{suffix}.npy`` and the like below a folder, or a lone one."""
    root, found = (path, _files_below(path)) if path.is_dir() else (path.parent, [path])
    stems: dict[str, Path] = {}
    for file in found:
        if (other := stems.setdefault(file.relative_to(root).with_suffix("").as_posix(), file)) != file:
            raise ReelcacheError(f"{other} and {file} are of the same item. Keep one.")
    stems = {stem: file for stem, file in stems.items() if not any(part.startswith(".") for part in stem.split("/"))}
    timed = {stem.removesuffix(_TIMES_SUFFIX): file for stem, file in stems.items() if stem.endswith(_TIMES_SUFFIX)}
    companions = {key + ending for key in timed for ending in (_TIMES_SUFFIX, _FPS_SUFFIX)}
    stems = {stem: file for stem, file in stems.items() if stem not in companions}
    suffix = _shared_suffix(path, list(stems), known) if suffix is None else suffix
    keys = {stem.removesuffix(suffix): file for stem, file in stems.items() if stem.endswith(suffix)}
    if not keys:
        raise ReelcacheError(f"{path} holds no files named ID{suffix} with any of {', '.join(READERS)}.")
    return [ForeignArray(key, file, partial(_load_video, file, dataset, timed.get(key))) for key, file in keys.items()]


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


def _id_list(file: ArrayFile) -> str | None:
    return next((name for name in _ID_LISTS if name in file.names and file.peek(name).dtype.kind in "SOUiu"), None)


def _entries_within(file: ArrayFile, dataset: str | None, ids: Sequence[str] | None) -> list[ForeignArray]:
    """An array for each video, or the rows of one (N, ...) array with a list of N ids."""
    path = file.path
    if "reelcache_format" in file.attributes:
        raise ReelcacheError(
            f"{path} is already a reelcache store. Use it as it is, or merge it with `reelcache pack`."
        )

    def entry(key: str, name: str, row: int | tuple[()] = ()) -> ForeignArray:
        numbered = file.attributes.get(KEYS_ATTRIBUTE) != "ids"
        return ForeignArray(key, path, lambda: (file.load(name, row), None), numbered)

    listed = _id_list(file)
    names = [name for name in file.names if name != listed]
    if not names:
        raise ReelcacheError(f"{path} holds no arrays.")
    if not (listed or dataset or ids is not None or set(names) <= set(_VALUES)):
        return [entry(name, name) for name in names]
    if dataset is None and len(stacks := [name for name in names if len(file.peek(name).shape or ()) > 1]) != 1:
        raise ReelcacheError(f"{path} holds {some(names, 8)}. Choose the (N, T, D) array with --dataset.")
    dataset = dataset or stacks[0]
    if dataset not in names or not (shape := file.peek(dataset).shape):
        raise ReelcacheError(unknown(f"array in {path}", dataset, names[:20]))
    if ids is None and listed is None:
        raise ReelcacheError(f"{path} does not say whose rows {dataset!r} holds. Give one id a line with --ids FILE.")
    if ids is None:
        values = file.load(str(listed)).ravel().tolist()
        ids = [value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value) for value in values]
    if len(ids) != shape[0]:
        raise ReelcacheError(f"{path}: {dataset!r} has {shape[0]} rows, but there are {len(ids)} ids.")
    return [entry(key, dataset, row) for row, key in enumerate(ids)]
