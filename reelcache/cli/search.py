"""The commands that put questions to a store: ``search`` and ``duplicates``."""

import dataclasses
from typing import Annotated, Any

from typer import Argument, Option

from reelcache.cli.options import Json, Overwrite, StoreArgument
from reelcache.cli.printing import note, print_json, print_table
from reelcache.errors import UsageError


def search(
    store: StoreArgument,
    text: Annotated[str | None, Argument(metavar="[TEXT]", help="What to look for, in words.")] = None,
    like: Annotated[str | None, Option(metavar="ID|FILE", help="Look for what resembles this item or file.")] = None,
    moments: Annotated[bool, Option("--moments", help="Rank stretches of time, several to a video.")] = False,
    recall: Annotated[bool, Option("--recall", help="Score how well the store's captions find their items.")] = False,
    split: Annotated[str | None, Option(metavar="NAME", help="For --recall: only the items of this split.")] = None,
    feature: Annotated[str | None, Option(metavar="NAME", help="A feature with pool=joint, or one of text:.")] = None,
    top: Annotated[int, Option(metavar="N", help="How many results to give.")] = 10,
    out: Annotated[str | None, Option(metavar="FILE.html", help="Write a page of the hits and their frames.")] = None,
    videos: Annotated[
        list[str] | None, Option(metavar="SOURCE", help="For --out: the videos, if they have moved.")
    ] = None,
    weights: Annotated[str | None, Option(metavar="NAME=PATH", help="The model's folder, if it came from one.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Rank a store's items or moments by how well they match a text or an example."""
    name, _, folder = (weights or "").rpartition("=")
    feature = feature or name or None
    if recall:
        if text is not None or like or moments or out or videos:
            raise UsageError("--recall searches for the store's own captions. Give it no text, --like or --out.")
        return _print_recall(store, split, feature, folder or None, as_json=as_json)
    if split or (videos and not out):
        raise UsageError("--split goes with --recall, and --videos with --out.")
    from reelcache.extract.search.ranking import search_store

    page = None
    if out:
        from reelcache.report.hits import HitsPage

        page = HitsPage(store, out, videos=videos or (), overwrite=overwrite)
    found = search_store(store, text, like=like, feature=feature, top=top, moments=moments, weights=folder or None)
    if page:
        page.write(found, text=text, like=like)
        note(f"Wrote {out}.")
    _print_results(found, ["start", "end"] if moments else ["seconds"], as_json=as_json)


def _print_results(results: list[Any], times: list[str], *, as_json: bool) -> None:
    rows = [dataclasses.asdict(result) for result in results]
    if as_json:
        return print_json({"results": rows})
    cells = [
        [row["id"], f"{row['score']:.3f}", *("" if row[key] is None else f"{row[key]:.1f}" for key in times)]
        for row in rows
    ]
    print_table(["item", "score", *times], cells)


def _print_recall(store: str, split: str | None, feature: str | None, weights: str | None, *, as_json: bool) -> None:
    from reelcache.extract.search.recall import retrieval_recall

    shares = retrieval_recall(store, split=split, feature=feature, weights=weights)
    if as_json:
        return print_json(shares)
    print_table(list(shares), [[f"{share:.1%}" for share in shares.values()]])


def duplicates(
    store: StoreArgument,
    feature: Annotated[str | None, Option(metavar="NAME", help="The feature by which to compare items.")] = None,
    as_json: Json = False,
) -> None:
    """Group the items that are copies of one video, and say which groups cross splits."""
    from reelcache.cache_schema.copies.groups import find_duplicates

    found = find_duplicates(store, feature=feature)
    if as_json:
        return print_json(dataclasses.asdict(found))
    rows = [
        ("yes" if group in found.across_splits else "", ", ".join(_with_split(item, found.splits) for item in group))
        for group in found.groups
    ]
    if rows:
        print_table(["crosses splits", "items"], rows)
    how = f"by {found.feature}" if found.feature else "by their files alone, as no feature of frames has real weights"
    note(f"{len(rows):,} groups, of which {len(found.across_splits):,} cross splits. Items were compared {how}.")


def _with_split(item: str, splits: dict[str, str]) -> str:
    return f"{item} ({splits[item]})" if item in splits else item
