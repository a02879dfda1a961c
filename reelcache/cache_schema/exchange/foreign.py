"""Finds the arrays in the feature files that other tools write."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reelcache.cache_schema.exchange import parquet_table
from reelcache.cache_schema.exchange.array_files import (
    HDF5_SUFFIXES,
    KEYS_ATTRIBUTE,
    PICKLES,
    READERS,
    UNNAMED,
    ArrayFile,
    OneOpenFile,
    open_arrays,
)
from reelcache.cache_schema.exchange.row_times import (
    MILLISECONDS,
    NO_TIMES,
    WAY_OUT,
    in_seconds,
    may_be_times,
    times_array,
)
from reelcache.captions.ids import match_ids, some
from reelcache.errors import ReelcacheError, unknown

# video_features writes {id}_{suffix}.npy, with the frame rate and the times in files beside it.
_TOOL_SUFFIXES = ("_timm", "_resnet", "_clip", "_r21d", "_s3d", "_vggish", "_raft", "_rgb", "_flow")
_TIMES_SUFFIX, _FPS_SUFFIX = f"_{MILLISECONDS}", "_fps"
_ARRAY_SUFFIXES = (*READERS, *HDF5_SUFFIXES, *PICKLES)
_ID_LISTS = ("ids", "id", "video_ids", "video_id", "vids", "names", "keys")
_STACKS = ("feats", "features", "vfeats", "sfeats")
_VALUES = (*_STACKS, "values", "feat", "feature", "embedding", "embeddings", UNNAMED)


@dataclass(frozen=True)
class Loaded:
    """``times`` are the rows' seconds. ``blank`` values are zeros that may never have been written."""

    values: np.ndarray
    times: np.ndarray | None
    blank: bool


@dataclass(frozen=True)
class ForeignArray:
    """One video's array in a foreign file. ``numbered`` means that a bare number N stands for ``videoN``."""

    key: str
    file: Path
    load: Callable[[], Loaded]
    numbered: bool = False


def find_arrays(
    path: Path,
    opened: OneOpenFile,
    known: Collection[str],
    *,
    suffix: str | None,
    dataset: str | None,
    ids: Sequence[str] | None,
    times: str | None,
) -> tuple[list[ForeignArray], list[str]]:
    """The arrays of a folder with a file for each video, or of one file of many videos, and the files passed over."""
    if not path.exists():
        raise ReelcacheError(f"{path} does not exist.")
    if path.is_dir() or _is_of_one_video(path, known, dataset, ids):
        return _file_entries(path, suffix, known, dataset, times)
    if path.suffix.lower() == parquet_table.SUFFIX and "values" in opened.get(path).names:
        dataset = dataset or "values"
    return _entries_within(opened, path, dataset, ids, times), []


def _is_of_one_video(path: Path, known: Collection[str], dataset: str | None, ids: Sequence[str] | None) -> bool:
    if path.suffix.lower() not in READERS or ids is not None:
        return False
    if path.suffix.lower() == ".npy":
        return True
    with ExitStack() as stack:
        file = open_arrays(path, stack)
        if (listed := _id_list(file)) and file.peek(listed).ndim:
            return False
        usual = [name for name in file.names if name == dataset or name in _VALUES]
        return path.stem in known or bool(usual and (file.peek(usual[0]).ndim < 3 or match_ids([path.stem], known)))


def _load_video(path: Path, dataset: str | None, times: str | None, milliseconds: Path | None) -> Loaded:
    with ExitStack() as stack:
        file = open_arrays(path, stack)
        names = [name for name in file.names if name == dataset or not may_be_times(name, times)]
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
        values, seconds = file.load(chosen[0]), None
        if milliseconds:
            seconds = in_seconds(open_arrays(milliseconds, stack).load(UNNAMED), MILLISECONDS, values, where=str(path))
        elif name := times_array(path, file.names, times):
            seconds = in_seconds(file.load(name), name, values, where=str(path))
        return Loaded(values, seconds, bool(file.unwritten_rows(chosen[0])))


def _files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Follow links, as data sets are often assembled from them, but not back into a folder ``above``."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        yield from _files_below(path, above | {real}) if path.is_dir() else [path]


def _file_entries(
    path: Path, suffix: str | None, known: Collection[str], dataset: str | None, times: str | None
) -> tuple[list[ForeignArray], list[str]]:
    """The files ``{id}{suffix}.npy`` and the like below a folder, or a lone one, and the names of the other files."""
    root, found = (path, list(_files_below(path))) if path.is_dir() else (path.parent, [path])
    stems: dict[str, Path] = {}
    for file in (file for file in found if file.suffix.lower() in _ARRAY_SUFFIXES):
        if (other := stems.setdefault(file.relative_to(root).with_suffix("").as_posix(), file)) != file:
            raise ReelcacheError(f"{other} and {file} are of the same item. Keep one.")
    timed = {stem.removesuffix(_TIMES_SUFFIX): file for stem, file in stems.items() if stem.endswith(_TIMES_SUFFIX)}
    companions = {
        name: stems[name] for key in timed for name in (key + _TIMES_SUFFIX, key + _FPS_SUFFIX) if name in stems
    }
    stems = {stem: file for stem, file in stems.items() if stem not in companions}
    suffix = _shared_suffix(path, list(stems), known) if suffix is None else suffix
    keys = {stem.removesuffix(suffix): file for stem, file in stems.items() if stem.endswith(suffix)}
    if not keys:
        raise ReelcacheError(f"{path} holds no files named ID{suffix} with any of {', '.join(READERS)}.")
    if times == NO_TIMES:
        timed = {}
    elif timed and timed.keys().isdisjoint(keys):
        raise ReelcacheError(
            f"{path} has the times of {some(timed)}, and the arrays of {some(keys)}. Say with --suffix what follows "
            f"the id in the arrays' names, or add --times {NO_TIMES}."
        )
    entries = [
        ForeignArray(key, file, partial(_load_video, file, dataset, times, timed.get(key)))
        for key, file in keys.items()
    ]
    used = {*keys.values(), *companions.values()}
    return entries, [os.fspath(file) for file in found if file not in used]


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


def _entries_within(
    opened: OneOpenFile, path: Path, dataset: str | None, ids: Sequence[str] | None, times: str | None
) -> list[ForeignArray]:
    """An array for each video, or the rows of one (N, ...) array with a list of N ids."""
    file = opened.get(path)
    if "reelcache_format" in file.attributes:
        raise ReelcacheError(
            f"{path} is already a reelcache store. Use it as it is, or merge it with `reelcache pack`."
        )

    def entry(key: str, name: str, row: int | None = None) -> ForeignArray:
        numbered = file.attributes.get(KEYS_ATTRIBUTE) != "ids"
        return ForeignArray(key, path, partial(_load_within, opened, path, key, name, row, timed), numbered)

    listed = _id_list(file)
    # Among arrays that are named after their videos, one called "time" is a video too.
    others = [name for name in file.names if name != listed]
    is_stack = bool(listed or dataset or ids is not None) or all(
        name in _VALUES or may_be_times(name, times) for name in others
    )
    beside = [name for name in others if name != dataset and may_be_times(name, times)] if is_stack else []
    timed = times_array(path, beside if is_stack else [name for name in others if name == times], times)
    names = [name for name in others if name not in (*beside, timed)]
    if not names:
        raise ReelcacheError(f"{path} holds no arrays.")
    if not is_stack:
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
    if timed and len(times_shape := file.peek(timed).shape) > 1 and times_shape[0] != len(ids):
        raise ReelcacheError(f"{path}: {timed!r} has {times_shape[0]} rows, but there are {len(ids)} ids. {WAY_OUT}")
    return [entry(key, dataset, row) for row, key in enumerate(ids)]


def _load_within(opened: OneOpenFile, path: Path, key: str, name: str, row: int | None, timed: str | None) -> Loaded:
    """A whole array, or one ``row`` of a stack. The times are the same for all videos, or are stacked too."""
    file = opened.get(path)
    values, seconds = file.load(name, () if row is None else row), None
    if row is None:
        blank = bool(file.unwritten_rows(name))
    else:  # Room for a stack is made at once, so a row that was never written may show only in its values.
        fill = getattr(file.peek(name), "fillvalue", 0)
        is_fill = bool(values.size) and not (values != fill).any()
        blank = row in file.unwritten_rows(name) or (is_fill and KEYS_ATTRIBUTE not in file.attributes)
    if timed:
        own = file.load(timed, row if row is not None and file.peek(timed).ndim > 1 else ())
        # A row that was never written has no times either.
        seconds = None if blank and not own.any() else in_seconds(own, timed, values, where=f"{key!r} in {file.path}")
    return Loaded(values, seconds, blank)
