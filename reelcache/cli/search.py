"""The ``search`` command."""

import dataclasses
from typing import Annotated

from typer import Argument, Option

from reelcache.cli.options import Json, StoreArgument
from reelcache.cli.printing import print_json, print_table


def search(
    store: StoreArgument,
    text: Annotated[str, Argument(metavar="TEXT", help="What to look for, in words.")],
    feature: Annotated[str | None, Option(metavar="NAME", help="A feature with pool=joint, or one of text:.")] = None,
    top: Annotated[int, Option(metavar="N", help="How many items to give.")] = 10,
    weights: Annotated[str | None, Option(metavar="NAME=PATH", help="The model's folder, if it came from one.")] = None,
    as_json: Json = False,
) -> None:
    """Rank a store's items by how well they match a text, with the best moment of each."""
    from reelcache.extract.search import search_store

    name, _, folder = (weights or "").rpartition("=")
    matches = search_store(store, text, feature=feature or name or None, top=top, weights=folder or None)
    if as_json:
        print_json({"results": [dataclasses.asdict(match) for match in matches]})
        return
    rows = [(one.id, f"{one.score:.3f}", "" if one.seconds is None else f"{one.seconds:.1f}") for one in matches]
    print_table(["item", "score", "seconds"], rows)
