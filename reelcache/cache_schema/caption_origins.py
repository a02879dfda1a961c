"""Lets a caption file replace the captions that it gave before, and no other file's."""

import os
from collections.abc import Mapping
from dataclasses import replace

from reelcache.cache_schema.records import Annotation
from reelcache.captions.ids import some
from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError
from reelcache.seals import digest
from reelcache.urls import is_url


def origin_of(file: str, store_folder: str) -> int:
    """A digest of the way from the store to the file, which holds when the two are moved together.

    From a bucket or to a URL there is no such way, so the file's whole path counts.
    """
    if is_url(file):
        return int(digest(file), 16)
    place = os.path.join(os.path.realpath(os.path.dirname(os.path.abspath(file))), os.path.basename(file))
    if "://" not in store_folder:
        place = os.path.relpath(place, os.path.realpath(store_folder))
    return int(digest(place), 16)


def with_fresh_captions(
    stored: Mapping[str, Annotation], fresh: Mapping[str, Annotation], *, add: bool | None, overwrite: bool
) -> dict[str, Annotation]:
    """``stored``, updated by ``fresh``.

    A file that is new to an item adds to its captions, as if both files were given at once. Where it may be meant in
    their place, it is refused unless ``add`` keeps them or ``overwrite`` drops them. If ``add`` is false rather than
    ``None``, the files are meant to be all that there are, as a recipe's are, so any other file's captions are refused.
    A model's captions give way, as its feature or their file still holds them. Only the files of one model add up.
    """
    merged, disputed = {**stored, **fresh}, []
    # A corrected copy under another name shows by the captions that it leaves as they were.
    from_files = (item for item in fresh.keys() & stored.keys() if not _give_way(stored[item], fresh[item]))
    repeats_some = any(set(fresh[item].captions) & set(stored[item].captions) for item in from_files)
    for item in filter(stored.__contains__, fresh):
        old, new = stored[item], fresh[item]
        if old.captions and new.captions and not (overwrite or _give_way(old, new)):
            files, repeated = set(new.origins), set(new.timed())
            origins = old.origins or (0,) * len(old.captions)
            others = [
                (caption, span, origin)
                for (caption, span), origin in zip(old.timed(), origins, strict=True)
                if origin not in files and (caption, span) not in repeated
            ]
            is_unclear = add is None and files.isdisjoint(origins) and (repeats_some or _may_stand_in_for(new, old))
            if others and (add is False or is_unclear):
                disputed.append(item)
            new = _with_others(new, others, origins)
        merged[item] = old.updated_by(new)
    if disputed:
        raise ReelcacheError(
            f"{len(disputed):,} items ({some(disputed)}) already have captions from another file. "
            "Give --add to keep those as well, or --overwrite to replace them "
            "(in a recipe, add = true or overwrite = true under [annotate])."
        )
    return merged


def _give_way(old: Annotation, new: Annotation) -> bool:
    """Whether the old captions are of another author than the new ones, or were made from a feature."""
    return old.written_by != new.written_by or (bool(old.written_by) and not any(old.origins))


def _may_stand_in_for(new: Annotation, old: Annotation) -> bool:
    """Whether the old captions' file is unknown, or both are timed, as two languages of one subtitle track are."""
    return not old.origins or 0 in old.origins or (any(old.spans) and any(new.spans))


def _with_others(
    new: Annotation, others: list[tuple[str, Span | None, int]], earlier_origins: tuple[int, ...]
) -> Annotation:
    """The files keep their order, so that giving one of them again changes nothing."""
    if not others:
        return new
    rank = {origin: at for at, origin in enumerate(dict.fromkeys([*earlier_origins, *new.origins]))}
    own = [(caption, span, origin) for (caption, span), origin in zip(new.timed(), new.origins, strict=True)]
    captions, spans, origins = zip(*sorted([*others, *own], key=lambda row: rank[row[2]]), strict=True)
    return replace(new, captions=captions, spans=spans if any(spans) else (), origins=origins)
