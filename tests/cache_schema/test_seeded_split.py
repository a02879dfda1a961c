"""The seeded split keeps the copies and cuts of one file together, and moves no item that has a split."""

from collections import defaultdict

import pytest
from toy_store import provenance

from reelcache import annotate
from reelcache.cache_schema.arrivals import adding_items
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store
from reelcache.captions.splits import seeded_split

WHOLE = {f"v{file}": Source(hash=f"h{file}") for file in range(60)}
COPIES = {f"backup-{item}": source for item, source in WHOLE.items()}
CUTS = {
    f"v{file}_{part}": Source(hash=f"h{file}", start_seconds=part, end_seconds=part + 1)
    for file in range(60)
    for part in range(4)
}


@pytest.fixture
def store(tmp_path):
    return create_store(tmp_path / "store")


def extract(store, sources):
    with adding_items(store, sources), store.writer() as writer:
        writer.declare("look", provenance("look", "vectors"))
        for item, source in sources.items():
            writer.add("look", item, {"values": [[1.0]]}, source)


def caption(store, tmp_path, items, **options):
    (file := tmp_path / "captions.csv").write_text("id,caption\n" + "".join(f"{item},a dog\n" for item in items))
    annotate(store, [file], **options)


def splits(store):
    return {item: note.split for item, note in store.annotations().items()}


def assert_together(store, sources):
    by_file, found = defaultdict(set), splits(store)
    for item, source in sources.items():
        by_file[source.hash].add(found[item])
    assert {tuple(names) for names in by_file.values()} == {("train",), ("val",), ("test",)}


@pytest.mark.parametrize("sources", [WHOLE | COPIES, CUTS, WHOLE | CUTS], ids=["copies", "cuts", "both"])
@pytest.mark.parametrize("captions_first", [False, True])
def test_the_items_of_one_file_share_a_split_in_either_order_of_commands(store, tmp_path, sources, captions_first):
    if captions_first:
        caption(store, tmp_path, sources)
    extract(store, sources)
    if not captions_first:
        caption(store, tmp_path, sources)
    assert_together(store, sources)


@pytest.mark.parametrize("steps", [(WHOLE, COPIES, CUTS), (CUTS, WHOLE, COPIES)])
def test_later_copies_and_cuts_join_their_file_and_move_nothing(store, tmp_path, steps):
    sources = {}
    for more in steps:
        before = splits(store)
        extract(store, more)
        caption(store, tmp_path, sources := sources | more)
        assert before.items() <= splits(store).items()
        assert_together(store, sources)


@pytest.mark.parametrize("sources", [WHOLE | COPIES, CUTS], ids=["copies", "cuts"])
def test_a_split_that_was_drawn_by_id_alone_stays(store, tmp_path, sources):
    extract(store, sources)
    with store.writer() as writer:
        for item, name in (released := seeded_split(sources)).items():
            writer.annotate(item, Annotation(("a dog",), name))
    caption(store, tmp_path, sources)
    assert splits(store) == released
    extract(store, {"new": Source(hash="new")})
    caption(store, tmp_path, [*sources, "new"])
    assert splits(store) == released | {"new": "train"}


def test_a_copy_of_a_listed_item_is_not_drawn_for_training(store, tmp_path):
    extract(store, WHOLE | COPIES)
    (listed := tmp_path / "ids.txt").write_text("v1\nv2\n")
    caption(store, tmp_path, WHOLE | COPIES, splits={"test": listed})
    assert {item for item, name in splits(store).items() if name is None} == {"backup-v1", "backup-v2"}
