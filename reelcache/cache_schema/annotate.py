"""Puts captions, splits and categories into a store."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, zip_longest
from os import PathLike

from reelcache.atomic import alone_in
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store, create_store
from reelcache.captions.beside import find_files, full_ids, lies_beside
from reelcache.captions.entries import CaptionFile, split_in_file_name, split_name
from reelcache.captions.files import holds_only_ids, read_captions, read_id_list
from reelcache.captions.ids import (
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
from reelcache.captions.layouts import parse_columns
from reelcache.captions.splits import assign_splits
from reelcache.captions.tables import read_id_map
from reelcache.errors import ReelcacheError, UsageError

_EMPTY = Annotation()


@dataclass(frozen=True)
class AnnotationSummary:
    """What the store holds after annotating.

    ``splits`` counts all items and ``splits_with_features`` those that can be trained or scored on. ``seeded`` is the
    number of items whose split was drawn by seed in this call.
    """

    items: int
    captions: int
    splits: dict[str, int]
    splits_with_features: dict[str, int]
    seeded: int
    captions_without_video: int
    ids_without_video: list[str]
    videos_without_caption: list[str]
    warnings: list[str]
    timed_captions: int = 0
    items_with_category: int = 0


def annotate(
    store: Store | str | PathLike[str],
    files: Sequence[str | PathLike[str]] = (),
    *,
    splits: Mapping[str, str | PathLike[str]] | None = None,
    id_map: str | PathLike[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
) -> AnnotationSummary:
    """Read caption ``files`` into a live store, before or after extracting. See docs/caption-files.md.

    Each item in the files has its captions replaced, and other items keep theirs. ``splits`` maps a split's name to a
    list of ids, and wins over the files. ``id_map`` pairs the files' ids with the items'. ``columns`` names the
    column or key of any of id, caption, start, end, split and category. An error changes nothing.
    """
    caption_files, lists = _read_inputs(
        [files] if isinstance(files, str | PathLike) else files, splits or {}, parse_columns(columns)
    )
    store = store if isinstance(store, Store) else create_store(store)
    with alone_in(store.contents.folder()):  # It writes whole annotations, made from those that it has read.
        store.refresh()
        return _annotate(store, caption_files, lists, id_map)


def _annotate(
    store: Store,
    caption_files: Sequence[CaptionFile],
    lists: Sequence[tuple[str, str, list[str]]],
    id_map: str | PathLike[str] | None,
) -> AnnotationSummary:
    items, featured = _item_ids(store)
    before = store.annotations()
    written = {name for file in caption_files for name in file.entries}.union(*(ids for _, _, ids in lists))
    aliases = {} if id_map is None else read_id_map(id_map, written or set(before), items)
    if not items and aliases and any(file.names_clips and aliases.keys() & file.entries for file in caption_files):
        aliases = {item: alias for alias, item in aliases.items()}
    warnings: list[str] = []

    stored = _attach(before, items, aliases)
    fresh = _gather(caption_files, items, aliases, warnings)
    merged = stored | {
        item: _update(stored.get(item, _EMPTY), _without_own_cut(item, new, items)) for item, new in fresh.items()
    }
    listed = _listed_splits(lists, merged, items, aliases, warnings)
    captioned = {item for item, annotation in merged.items() if annotation.captions}
    labelled = {item for item, annotation in merged.items() if annotation.category}
    described = captioned or labelled or {*_splits_of(merged), *listed}
    usable = described & featured or described
    assigned, seeded = assign_splits(_splits_of(stored), _splits_of(fresh), listed, usable)
    after = {item: replace(merged.get(item, _EMPTY), split=assigned.get(item)) for item in [*merged, *listed]}

    with store.writer(segment_seconds=float("inf")) as writer:
        for item in sorted(before.keys() | after.keys()):
            if after.get(item, _EMPTY) != before.get(item, _EMPTY):
                writer.annotate(item, after.get(item, _EMPTY))

    if items and fresh and not items.keys() & fresh.keys():
        warnings.append(
            f"No id in the files ({some(fresh)}) is an item of the store ({some(sorted(items))}). "
            "If they are the same videos, pair the ids with --id-map."
        )
    if likely_shift(featured, len(captioned), lambda names: len(captioned.intersection(names))):
        warnings.append(
            "The features' ids look shifted by one against the captions'. If one side counts from 0 and the other "
            "from 1, annotate a new store and import the features into it with --shift."
        )
    if idle := sorted(usable - assigned.keys()):
        warnings.append(f"{len(idle):,} captioned items are in no split, and will not be used: {some(idle)}.")
    if absent := [name for name in ("train", "val") if name not in {assigned.get(item) for item in usable}]:
        warnings.append(
            f"Nothing usable is in the {' or '.join(absent)} split. To train, add --split {absent[0]}=FILE."
        )
    orphans = sorted(captioned - featured)
    return AnnotationSummary(
        items=len(captioned),
        captions=sum(len(after[item].captions) for item in captioned),
        splits=_count(list(assigned.values())),
        splits_with_features=_count([name for item, name in assigned.items() if item in featured]),
        seeded=seeded,
        captions_without_video=sum(len(after[item].captions) for item in orphans),
        ids_without_video=orphans,
        videos_without_caption=sorted(featured - captioned),
        warnings=warnings,
        timed_captions=sum(span is not None for item in captioned for span in after[item].spans),
        items_with_category=len(labelled),
    )


def item_annotations(store: Store) -> dict[str, Annotation]:
    """The store's annotations under their items' ids.

    Captions that were added before extracting may lack their item's subfolder, and are paired with it here.
    """
    return _attach(store.annotations(), _item_ids(store)[0], {})


def source_aliases(annotations: Mapping[str, Annotation]) -> dict[str, str]:
    """Map the ids that the caption files used to the items' ids."""
    return {str(value.source_id): item for item, value in annotations.items() if value.source_id is not None}


def _read_inputs(
    files: Sequence[str | PathLike[str]], splits: Mapping[str, str | PathLike[str]], columns: Mapping[str, str]
) -> tuple[list[CaptionFile], list[tuple[str, str, list[str]]]]:
    """The caption files, and each split list's split, file name and ids."""
    if not files and not splits:
        raise UsageError("Name a caption file, or a split list with --split NAME=FILE.")
    try:
        lists = [(split_name(name), str(path), read_id_list(path)) for name, path in splits.items()]
    except ValueError as error:
        raise UsageError(f"--split: {error}") from None
    caption_files = []
    for path, prefix in find_files(map(str, files)).items():
        if (name := split_in_file_name(path)) and holds_only_ids(path):
            lists.append((name, path, read_id_list(path)))
        else:
            caption_files.append(replace(read_captions(path, columns), prefix=prefix))
    return caption_files, lists


def _item_ids(store: Store) -> tuple[dict[str, Feature], set[str]]:
    """The items that extraction has seen, each with a feature that has a record of it, and those that have values."""
    features = sorted((store[name] for name in store.features), key=lambda one: bool(one.provenance.reader))
    return {item: one for one in features for item in one.records}, {item for one in features for item in one.ids}


def _match(names: Collection[str], items: Mapping[str, Feature], *, strict: bool = True) -> dict[str, str]:
    """Of kite.jpg and kite.png, the item ``kite`` is the one that it was extracted from."""
    found = match_ids(names, items, strict=strict)
    if twins := twins_among(name for name in names if name not in found):
        stems = match_ids(map(plain_id, twins), items, strict=False)
        for name in twins:
            item = stems.get(plain_id(name))
            if item and extension_of(items[item].records[item].source.path) == extension_of(name):
                found[name] = item
    return found


def _attach(
    stored: Mapping[str, Annotation], items: Mapping[str, Feature], aliases: Mapping[str, str]
) -> dict[str, Annotation]:
    """Move annotations that have no item to the item that they turn out to mean."""
    kept = {name: annotation for name, annotation in stored.items() if annotation != _EMPTY}
    targets = set(aliases.values())
    names = {name: name if name in items or name in targets else aliases.get(name, name) for name in kept}
    stems = {plain_id(name) for name in kept if name not in items and extension_of(name)}
    rivals = [str(kept[stem].source_id) for stem in stems & kept.keys()]
    found = _match([*names.values(), *rivals], items, strict=False)
    # The extension that was dropped tells which of two files is meant.
    files = {name: str(kept[name].source_id) for name, alias in names.items() if alias == name and name not in found}
    files = {name: file for name, file in files.items() if file != name == plain_id(file)}
    twins = match_ids(files.values(), items, strict=False)
    found |= {name: twins[file] for name, file in files.items() if file in twins}
    for name, alias in names.items():
        if (item := found.get(alias, alias)) != name:
            moved = kept.pop(name)
            kept.setdefault(item, replace(moved, source_id=name if moved.source_id is None else moved.source_id))
    return {item: _without_own_cut(item, annotation, items) for item, annotation in kept.items()}


def _without_own_cut(item: str, annotation: Annotation, items: Mapping[str, Feature]) -> Annotation:
    """Where one table has both cut the clips and captioned them, its times are no spans within those clips."""
    if item in items and len(set(annotation.spans)) == 1:
        source = items[item].records[item].source
        if annotation.spans[0] == (source.start_seconds or 0, source.end_seconds):
            return replace(annotation, spans=())
    return annotation


def _gather(
    files: Sequence[CaptionFile], items: Mapping[str, Feature], aliases: Mapping[str, str], warnings: list[str]
) -> dict[str, Annotation]:
    """What the files say, by item. Several files' captions for one item add up."""
    fresh: dict[str, Annotation] = {}
    for file, ids in zip(files, _items_of(files, items, aliases, warnings), strict=True):
        named = file.split_by_name()
        for name, entry in file.entries.items():
            item = ids[name]
            earlier, split = fresh.get(item, _EMPTY), entry.split or named
            if split and earlier.split not in (None, split):
                raise ReelcacheError(
                    f"{file.name} puts {name!r} in the {split} split, but it is already in {earlier.split}. Keep one."
                )
            source_id = entry.number if entry.number is not None else name if name != item else None
            timed = [*zip_longest(earlier.captions, earlier.spans), *entry.timed()]
            captions, spans = tuple(text for text, _ in timed), tuple(span for _, span in timed)
            fresh[item] = _update(
                earlier, Annotation(captions, split, entry.category, source_id, spans if any(spans) else ())
            )
        warnings += file.warnings
        if blank := sum(entry.captions.count("") for entry in file.entries.values()):
            warnings.append(f"{file.name}: passed over {blank:,} empty captions.")
        if file.not_english:
            warnings.append(f"{file.name}: passed over {file.not_english:,} rows that are not marked English.")
    return fresh


def _items_of(
    files: Sequence[CaptionFile], items: Mapping[str, Feature], aliases: Mapping[str, str], warnings: list[str]
) -> list[dict[str, str]]:
    """For each file, the item that each of its ids means, or would become."""
    by_key = defaultdict(list)
    for item in items:
        by_key[id_key(item)].append(item)
    written = [full_ids(file, by_key) for file in files]
    mapped = apply_id_map({name for ids in written for name in ids.values()}, aliases)
    named = [{name: mapped[full] for name, full in ids.items()} for ids in written]
    twins = twins_among(mapped.values())
    # There may be a subtitle file for each of many items, so those are matched at once, as are twins.
    beside = [file.subtitles or lies_beside(file.name) for file in files]
    together = _match(twins.union(*(names.values() for names in compress(named, beside))), items)
    results = []
    for file, names, is_beside in zip(files, named, beside, strict=True):
        found = together if is_beside else match_ids(set(names.values()) - twins, items)
        if not found:
            # Features that were imported may go by COCO's numbers rather than by file names.
            numbers = {name: str(entry.number) for name, entry in file.entries.items() if entry.number is not None}
            found = {names[name]: number for name, number in numbers.items() if number in items}
        results.append(
            {
                name: together.get(full, full) if full in twins else found.get(full) or plain_id(full)
                for name, full in names.items()
            }
        )
    counts = Counter(item for file, ids in zip(files, results, strict=True) if file.subtitles for item in ids.values())
    if several := [item for item, count in counts.items() if count > 1]:
        warnings.append(f"{len(several):,} items have several subtitle files, whose captions add up: {some(several)}.")
    return results


def _update(old: Annotation, new: Annotation) -> Annotation:
    source_id = old.source_id if new.source_id is None else new.source_id
    worded = new if new.captions else old
    return replace(worded, split=new.split or old.split, category=new.category or old.category, source_id=source_id)


def _listed_splits(
    lists: Sequence[tuple[str, str, list[str]]],
    annotations: Mapping[str, Annotation],
    items: Collection[str],
    aliases: Mapping[str, str],
    warnings: list[str],
) -> dict[str, str]:
    listed: dict[str, str] = {}
    known, sources = {*annotations, *items}, source_aliases(annotations)
    for split, path, ids in lists:
        names = apply_id_map(ids, aliases)
        found = match_with_aliases(set(names.values()), known, sources)
        if not found:
            raise ReelcacheError(
                f"{path}: none of its ids ({some(ids) or 'it is empty'}) has captions or features "
                f"({some(sorted(known)) or 'the store is empty'}). Give the caption file too, or an --id-map."
            )
        if strangers := [name for name in names if names[name] not in found]:
            warnings.append(f"{path}: {len(strangers):,} ids have neither captions nor features: {some(strangers)}.")
        for item in sorted(found.values()):
            if listed.setdefault(item, split) != split:
                raise ReelcacheError(f"{path} lists {item!r} for {split}, but it is also in the {listed[item]} list.")
    return listed


def _splits_of(annotations: Mapping[str, Annotation]) -> dict[str, str]:
    return {item: annotation.split for item, annotation in annotations.items() if annotation.split}


def _count(names: list[str]) -> dict[str, int]:
    counts = Counter(names)
    return {name: counts[name] for name in ("train", "val", "test", *sorted(counts)) if name in counts}
