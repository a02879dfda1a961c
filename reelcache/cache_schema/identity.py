"""Decides which item a name means: an id in a caption file, a list or another tool's features.

An annotation is *tied* when it is stored under an item's id, and *waits* while it is stored under any other name.
These functions are used when something is written. Reading joins annotations and items by their exact ids.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import PurePath
from typing import Protocol

from reelcache.cache_schema.records import NO_ANNOTATION, Annotation
from reelcache.captions.beside import lies_beside
from reelcache.captions.entries import CaptionFile
from reelcache.captions.ids import (
    VIDEO_EXTENSIONS,
    KnownIds,
    apply_id_map,
    extension_of,
    id_key,
    likely_shift,
    match_ids,
    match_with_aliases,
    plain_id,
    some,
    twins_among,
)
from reelcache.captions.subtitles import without_language
from reelcache.errors import ReelcacheError


class ItemFile(Protocol):
    """The file that an item is made from, and the part of it: a stored ``Source``, or a clip that is due."""

    @property
    def path(self) -> str: ...

    @property
    def start_seconds(self) -> float | None: ...

    @property
    def end_seconds(self) -> float | None: ...


Items = Mapping[str, ItemFile]


def items_of_files(files: Sequence[CaptionFile], items: Items, id_map: Mapping[str, str]) -> list[dict[str, str]]:
    """For each file, the item that each of its ids means. An id without an item gives the name to wait under."""
    known = KnownIds(items)
    full_names = [_ids_with_folders(file, known) for file in files]
    if id_map:
        mapped = apply_id_map({name for ids in full_names for name in ids.values()}, id_map)
        full_names = [{name: mapped[full] for name, full in ids.items()} for ids in full_names]

    # There may be a subtitle file for each of many items, so those are matched in one call. So are twins such as
    # kite.jpg and kite.png, which may be in different files.
    twins = twins_among(full for ids in full_names for full in ids.values())
    beside = [names.values() for file, names in zip(files, full_names, strict=True) if _is_beside_media(file)]
    together = _match(twins.union(*beside), items) if twins or beside else {}

    results = []
    for file, names in zip(files, full_names, strict=True):
        if not twins and not _is_beside_media(file) and all(map(items.keys().__contains__, names.values())):
            results.append(names)
            continue
        found = together if _is_beside_media(file) else known.match(set(names.values()) - twins)
        if not found:  # Features that were imported may go by COCO's numbers rather than by file names.
            numbers = {name: str(entry.number) for name, entry in file.entries.items() if entry.number is not None}
            found = {names[name]: number for name, number in numbers.items() if number in items}
        ids = {}
        for name, full in names.items():
            ids[name] = together.get(full, full) if full in twins else found.get(full, plain_id(full))
        results.append(ids)
    return results


def tie(annotations: Mapping[str, Annotation], items: Items, id_map: Mapping[str, str]) -> dict[str, Annotation]:
    """The annotations, with each waiting one moved to the item that it means. A tied one never moves.

    One goes on waiting if it fits several items, or if it would displace the item's own captions.
    """
    tied, waits = dict(annotations), not all(map(items.keys().__contains__, annotations))
    for name, item in items_of_waiting(annotations, items, id_map).items() if waits else ():
        own = tied.get(item, NO_ANNOTATION)
        if not (own.captions and tied[name].captions):
            tied[item] = moved_from(name, tied.pop(name)).updated_by(own)
    return {item: without_own_cut(item, annotation, items) for item, annotation in tied.items()}


def items_of_waiting(annotations: Mapping[str, Annotation], items: Items, id_map: Mapping[str, str]) -> dict[str, str]:
    """The new id of each waiting annotation that fits exactly one item, or that ``id_map`` renames."""
    settled = set(id_map.values())
    names = {name: name if name in items or name in settled else id_map.get(name, name) for name in annotations}

    # If kite.jpg waits and "kite" was read from kite.png, the two must be seen as twins.
    stems = {plain_id(name) for name in annotations if name not in items and extension_of(name)}
    their_files = [str(annotations[stem].source_id) for stem in stems & annotations.keys()]
    found = _match([*names.values(), *their_files], items, strict=False)

    # "kite" fits both of the items kite.jpg and kite.png, but its caption file may have said which.
    files = {
        name: str(annotations[name].source_id)
        for name, alias in names.items()
        if alias == name and name not in found and _lost_its_extension(name, str(annotations[name].source_id))
    }
    by_file = match_ids(files.values(), items, strict=False)
    found |= {name: by_file[file] for name, file in files.items() if file in by_file}
    return {name: item for name, alias in names.items() if (item := found.get(alias, alias)) != name}


def moved_from(name: str, annotation: Annotation) -> Annotation:
    """The annotation with a note of the name that it waited under, unless it has its caption file's own id."""
    return replace(annotation, source_id=name) if annotation.source_id is None else annotation


def without_own_cut(item: str, annotation: Annotation, items: Items) -> Annotation:
    """Where one table has both cut the clips and captioned them, its times are no spans within those clips."""
    if annotation.spans and len(set(annotation.spans)) == 1 and item in items:
        source = items[item]
        if annotation.spans[0] == (source.start_seconds or 0, source.end_seconds):
            return replace(annotation, spans=())
    return annotation


def source_aliases(annotations: Mapping[str, Annotation]) -> dict[str, str]:
    """Map the ids that the caption files used to the items' ids."""
    return {str(value.source_id): item for item, value in annotations.items() if value.source_id is not None}


def items_of_list(
    listed: Collection[str], known: Collection[str], aliases: Mapping[str, str], id_map: Mapping[str, str]
) -> dict[str, str]:
    """The known id that each entry of a split list means. ``aliases`` are the caption files' own ids."""
    names = apply_id_map(listed, id_map)
    found = match_with_aliases(set(names.values()), known, aliases)
    return {entry: found[name] for entry, name in names.items() if name in found}


def items_to_withdraw(listed: Collection[str], known: set[str]) -> set[str]:
    """As withdrawing cannot be undone, an entry may have its file's extension, but not other folders."""
    keys = {id_key(name) for name in listed if name not in known}
    respelt = {item for item in known if id_key(item) in keys} if keys else set()
    return known.intersection(listed) | respelt


def items_of_keys(keys: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Match the keys of another tool's features. The bare number "7010" fits "video7010" or "vid7010"."""
    keys = list(keys)
    by_number = defaultdict(list)
    for name in known:
        if match := re.fullmatch(r"(?:video|vid)(\d+)", name):
            by_number[match[1]].append(name)
    return {key: by_number[key][0] for key in keys if len(by_number.get(key, ())) == 1} | match_ids(keys, known)


def require_unshifted(names: Collection[str], known: Set[str], *, advice: str) -> None:
    """Refuse names 0 to N-1 for ids 1 to N, and the reverse. They fit all but one, and each means its neighbour.

    In ``advice``, ``{step}`` stands for what would have to be added to the names, and ``{back}`` for its opposite.
    """
    if all(map(known.__contains__, names)):
        return
    if step := likely_shift(names, len(known), lambda tried: len(match_ids(tried, known, strict=False))):
        raise ReelcacheError(
            f"The ids {some(sorted(names))} look shifted by one against {some(sorted(known))}, as when one side counts "
            "from 0 and the other from 1, so each video would get its neighbour's captions or features. "
            + advice.replace("{step}", str(step)).replace("{back}", str(-step))
        )


def _match(names: Collection[str], items: Items, *, strict: bool = True) -> dict[str, str]:
    """As ``match_ids``. Of kite.jpg and kite.png, the item ``kite`` is the one that it was extracted from."""
    found = match_ids(names, items, strict=strict)
    if twins := twins_among(name for name in names if name not in found):
        stems = match_ids(map(plain_id, twins), items, strict=False)
        for name in twins:
            item = stems.get(plain_id(name))
            if item and extension_of(items[item].path) == extension_of(name):
                found[name] = item
    return found


def _lost_its_extension(name: str, file: str) -> bool:
    return file != name and plain_id(file) == name


def _is_beside_media(file: CaptionFile) -> bool:
    return file.of_one_item or lies_beside(file.name)


def _ids_with_folders(file: CaptionFile, known: KnownIds) -> dict[str, str]:
    """For a file beside its media, each id with as many of the file's folders as an item has.

    Subtitles lose a language, as in ``clip.en.srt``, and are of a video rather than of the thumbnail beside it.
    """
    if not _is_beside_media(file):
        return {name: name for name in file.entries}
    by_key, folders = known.by_key, PurePath(os.path.abspath(file.name)).parts[1:-1]
    starts = range(len(folders) + 1 - file.prefix.count("/"))
    prefixes = ["".join(f"{folder}/" for folder in folders[start:]) for start in starts]
    ids = {}
    for name in file.entries:
        names_a_stem = file.of_one_item and not extension_of(name)
        bare = without_language(name) if names_a_stem and file.subtitles else name
        spellings = (prefix + one for one in (name, bare) for prefix in prefixes)
        ids[name] = next((one for one in spellings if id_key(one) in by_key), file.prefix + bare)
        videos = [item for item in by_key.get(id_key(ids[name]), ()) if extension_of(item) in VIDEO_EXTENSIONS]
        if names_a_stem and len(videos) == 1:
            ids[name] = videos[0]
    return ids
