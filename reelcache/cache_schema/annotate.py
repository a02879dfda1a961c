"""Puts captions, splits and categories into a store."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from os import PathLike

import numpy as np

from reelcache.allocator import garbage_collection_paused
from reelcache.cache_schema.caption_origins import origin_of, with_fresh_captions
from reelcache.cache_schema.container.contents import NoStoreError
from reelcache.cache_schema.container.keys import keys_of
from reelcache.cache_schema.copies.splitting import split_draw
from reelcache.cache_schema.identity import (
    Items,
    items_of_files,
    items_of_list,
    require_unshifted,
    source_aliases,
    tie,
    without_own_cut,
)
from reelcache.cache_schema.lengths import require_spans_within
from reelcache.cache_schema.records import NO_ANNOTATION, OK, Annotation, Source
from reelcache.cache_schema.store import Store, create_store, open_store
from reelcache.cache_schema.written_captions import captions_from, has_model_captions, model_captions, spared_items
from reelcache.captions.beside import Media
from reelcache.captions.entries import CaptionEntry, CaptionFile, split_name, two_authors
from reelcache.captions.files import read_id_list
from reelcache.captions.ids import plain_id, shifted, some
from reelcache.captions.layouts import parse_columns
from reelcache.captions.sidecars import without_repeats
from reelcache.captions.splits import assign_splits
from reelcache.captions.tables import read_id_map
from reelcache.errors import ReelcacheError, UsageError
from reelcache.privacy import shown_place
from reelcache.sources.shard_captions import read_files


@dataclass(frozen=True)
class AnnotationSummary:
    """What the store holds after annotating.

    ``splits`` counts all items and ``splits_with_features`` those that can be trained or scored on. ``seeded`` is the
    number of items whose split was drawn by seed in this call. ``withdrawn`` are the ids in the files that were left
    out for that reason. ``model_captions`` counts the captions that each model wrote.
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
    withdrawn: list[str] = field(default_factory=list)
    model_captions: dict[str, int] = field(default_factory=dict)


@garbage_collection_paused()
def annotate(
    store: Store | str | PathLike[str],
    files: Sequence[str | PathLike[str]] = (),
    *,
    from_feature: str | None = None,
    splits: Mapping[str, str | PathLike[str]] | None = None,
    id_map: str | PathLike[str] | None = None,
    columns: str | Mapping[str, str] | None = None,
    encoding: str = "utf-8",
    shift: int | None = None,
    add: bool | None = None,
    overwrite: bool = False,
) -> AnnotationSummary:
    """Read caption ``files`` into a live store, before or after extracting. See docs/caption-files.md.

    A file replaces the captions that it gave an item before. Where the item has them from another file, ``add`` keeps
    those and ``overwrite`` drops them. ``splits`` maps a split's name to a list of ids, and wins over the files.
    ``id_map`` pairs the files' ids with the items', and ``shift`` is added to the number in each. ``columns`` names the
    column or key of any of id, caption, start, end, span, split and category. ``encoding`` is that of all the text
    files. An error changes nothing.

    ``from_feature``, in place of ``files``, makes captions of that feature's text, marked as written by its model.
    Items that have other captions keep them, unless with ``overwrite``. The same holds for the marked captions in a
    file that ``export`` wrote.
    """
    if add and overwrite:
        raise UsageError("Give either --add or --overwrite.")
    files = [files] if isinstance(files, str | PathLike) else files
    if from_feature is not None:
        if files or add:
            raise UsageError("--from takes no caption files and no --add, as an item's captions are never of both.")
        store = store if isinstance(store, Store) else open_store(store)
    elif not files and not splits:
        raise UsageError("Name a caption file, a feature of text with --from, or a split list with --split NAME=FILE.")
    caption_files, lists = _read_inputs(files, splits or {}, parse_columns(columns), encoding, Media(_item_ids(store)))
    if shift:
        caption_files = [_shifted_file(file, shift) for file in caption_files]
        lists = [(split, path, shifted(ids, shift)) for split, path, ids in lists]
    store = store if isinstance(store, Store) else create_store(store)
    with store.locked():
        return _annotate(
            store,
            caption_files,
            lists,
            id_map,
            encoding,
            from_feature=from_feature,
            check_shift=shift is None,
            add=add,
            overwrite=overwrite,
        )


def _item_ids(store: Store | str | PathLike[str]) -> Iterable[str]:
    """None for a store that is yet to be made."""
    with suppress(NoStoreError):
        yield from (store if isinstance(store, Store) else open_store(store)).item_sources()


def _annotate(
    store: Store,
    caption_files: Sequence[CaptionFile],
    lists: Sequence[tuple[str, str, list[str]]],
    id_map: str | PathLike[str] | None,
    encoding: str,
    *,
    from_feature: str | None,
    check_shift: bool,
    add: bool | None,
    overwrite: bool,
) -> AnnotationSummary:
    items, before = store.item_sources(), store.annotations()
    written = [
        *(name for file in caption_files for name in file.entries),
        *(name for _, _, ids in lists for name in ids),
    ]
    aliases = {} if id_map is None else read_id_map(id_map, set(written or before), items, encoding=encoding)
    if not items and aliases and any(file.names_clips and aliases.keys() & file.entries for file in caption_files):
        aliases = {item: alias for alias, item in aliases.items()}
    warnings: list[str] = []

    stored = tie(before, items, aliases)
    # A withdrawn item still takes part in the matching, or its captions would pass to one of a similar name.
    ledger = store.contents.ledger
    gone = dict.fromkeys(filter(ledger.is_withdrawn, map(plain_id, written)), Source()) if ledger.rows else {}
    fresh = _gather(caption_files, {**gone, **items} if gone else items, aliases, store.contents.root, warnings)
    lists = [(split, path, [name for name in ids if plain_id(name) not in gone]) for split, path, ids in lists]
    withdrawn = {name for name in fresh if name not in items and ledger.knows_name(name)} if ledger.rows else set()
    fresh = {
        item: without_own_cut(item, new, items) if new.spans else new
        for item, new in fresh.items()
        if item not in withdrawn
    }
    if check_shift and not aliases:
        advice = "Add --shift {step} to move the files' numbers, or --shift 0 if they are right as they are."
        require_unshifted(fresh, items.keys(), advice=advice)
    if from_feature is not None:
        fresh = captions_from(store, from_feature)
    if not overwrite:
        fresh |= spared_items(fresh, stored, warnings)
    after = with_fresh_captions(stored, fresh, add=add, overwrite=overwrite)
    listed = _listed_splits(lists, after, items, aliases, warnings) if lists else {}
    if items and fresh and items.keys().isdisjoint(fresh):
        warnings.append(
            f"No id in the files ({some(fresh)}) is an item of the store ({some(sorted(items))}). "
            "If they are the same videos, pair the ids with --id-map."
        )
    featured = _with_values(store, items)
    captioned = {item for item, annotation in after.items() if annotation.captions}
    labelled = {item for item, annotation in after.items() if annotation.category}
    described = captioned or labelled or {*_splits_of(after), *listed}
    usable = described if described <= featured else (described & featured) or described
    timed = {item: note for item, note in after.items() if note.spans and (item in fresh or item not in before)}
    require_spans_within(store, timed, outcome="Nothing was changed.")
    stored_splits, fresh_splits, draw = _splits_of(stored), _splits_of(fresh), split_draw(store, stored)
    del items, stored, fresh, written  # A million annotations need the room, here and for being written.
    assigned, seeded = assign_splits(stored_splits, fresh_splits, listed, usable, draw)
    for item in [*after, *listed]:
        after[item] = after.get(item, NO_ANNOTATION).in_split(assigned.get(item), by_copy=item in draw.followers)

    if idle := sorted(usable.difference(assigned)):
        warnings.append(f"{len(idle):,} captioned items are in no split, and will not be used: {some(idle)}.")
    if absent := [name for name in ("train", "val") if name not in map(assigned.get, usable)]:
        warnings.append(
            f"Nothing usable is in the {' or '.join(absent)} split. To train, add --split {absent[0]}=FILE."
        )
    orphans = sorted(captioned - featured)
    summary = AnnotationSummary(
        items=len(captioned),
        captions=sum(len(note.captions) for note in after.values()),
        splits=_count(list(assigned.values())),
        splits_with_features=_count([name for item, name in assigned.items() if item in featured]),
        seeded=seeded,
        captions_without_video=sum(len(after[item].captions) for item in orphans),
        ids_without_video=orphans,
        videos_without_caption=sorted(featured - captioned),
        warnings=warnings,
        timed_captions=sum(span is not None for note in after.values() for span in note.spans),
        items_with_category=len(labelled),
        withdrawn=sorted(withdrawn),
    )
    del featured, captioned, described, usable, assigned
    store.replace_annotations(before, after)
    by_model = model_captions(store.annotation_columns()) if has_model_captions(store) else {}
    return replace(summary, model_captions=by_model)


def _with_values(store: Store, items: Collection[str]) -> set[str]:
    keys, has_values = keys_of(items), np.zeros(len(items), bool)
    for latest in map(store.contents.latest, store):
        has_values |= latest.statuses(latest.index.find(keys)) == OK
    return set(compress(items, has_values))


def _shifted_file(file: CaptionFile, shift: int) -> CaptionFile:
    entries = (replace(entry, number=None) for entry in file.entries.values())
    return replace(file, entries=dict(zip(shifted(file.entries, shift), entries, strict=True)))


def _read_inputs(
    files: Sequence[str | PathLike[str]],
    splits: Mapping[str, str | PathLike[str]],
    columns: Mapping[str, str],
    encoding: str,
    media: Media,
) -> tuple[list[CaptionFile], list[tuple[str, str, list[str]]]]:
    """The caption files, and each split list's split, file name and ids."""
    try:
        lists = [
            (split_name(name), shown_place(str(path)), read_id_list(path, encoding)) for name, path in splits.items()
        ]
    except ValueError as error:
        raise UsageError(f"--split: {error}") from None
    caption_files, named_lists = read_files(list(map(str, files)), columns, encoding, media)
    lists += [(split, shown_place(path), read_id_list(path, encoding)) for path, split in named_lists.items()]
    return caption_files, lists


def _gather(
    files: Sequence[CaptionFile], items: Items, aliases: Mapping[str, str], store_folder: str, warnings: list[str]
) -> dict[str, Annotation]:
    """What the files say, by item. Several files' captions for one item add up.

    Each entry is taken out of its file, so that a million are not in memory twice.
    """
    fresh: dict[str, Annotation] = {}
    paired = list(zip(files, items_of_files(files, items, aliases), strict=True))
    for file, ids in without_repeats(paired):
        named, origin = file.split_by_name(), origin_of(file.name, store_folder)
        one_origin, blank = (origin,), 0
        for name, item in ids.items():
            entry = file.entries.pop(name)
            blank += entry.captions.count("")
            earlier, split = fresh.get(item, NO_ANNOTATION), entry.split or named
            if split and earlier.split not in (None, split):
                raise ReelcacheError(
                    f"{file.name} puts {name!r} in the {split} split, but it is already in {earlier.split}. Keep one."
                )
            source_id: str | int | None = entry.number
            if source_id is None and name != item:
                source_id = name
            model = _author(file, name, entry, earlier) if earlier.captions else entry.written_by
            if earlier is NO_ANNOTATION and not entry.spans:
                captions = tuple(filter(None, entry.captions))
                origins = one_origin * len(captions)
                fresh[item] = Annotation(captions, split, entry.category, source_id, (), origins, model)
                continue
            timed = [*earlier.timed(), *entry.timed()]
            captions, spans = tuple(text for text, _ in timed), tuple(span for _, span in timed)
            origins = earlier.origins + (origin,) * (len(captions) - len(earlier.captions))
            fresh[item] = earlier.updated_by(
                Annotation(captions, split, entry.category, source_id, spans if any(spans) else (), origins, model)
            )
        warnings += file.warnings
        if blank:
            warnings.append(f"{file.name}: passed over {blank:,} empty captions.")
        if file.not_english:
            warnings.append(f"{file.name}: passed over {file.not_english:,} rows that are not marked English.")
    return fresh


def _author(file: CaptionFile, name: str, entry: CaptionEntry, earlier: Annotation) -> str | None:
    """The model that wrote both the item's ``earlier`` captions and those that ``entry`` adds, or none for people."""
    if any(entry.captions) and entry.written_by != earlier.written_by:
        raise ReelcacheError(
            f"{file.name}: {two_authors(name, earlier.written_by, entry.written_by)} "
            "Give the files in separate commands, and people's captions will win."
        )
    return earlier.written_by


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
        found = items_of_list(ids, known, sources, aliases)
        if not found:
            raise ReelcacheError(
                f"{path}: none of its ids ({some(ids) or 'it is empty'}) has captions or features "
                f"({some(sorted(known)) or 'the store is empty'}). Give the caption file too, or an --id-map."
            )
        if strangers := [name for name in dict.fromkeys(ids) if name not in found]:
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
