"""Near copies: finding them, keeping them in one split, and leaving them out of a score."""

import json
import shutil

import numpy as np
import pytest
from clips import write_clip
from commands import reelcache_in_process
from toy_store import SMALL

import reelcache
from reelcache import annotate, extract_features, find_duplicates, open_store
from reelcache.cache_schema import arrivals
from reelcache.cache_schema.copies import neighbours
from reelcache.cache_schema.copies.likeness import copy_pairs
from reelcache.cache_schema.maintenance.edit import remove_items
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.captions.splits import seeded_split
from reelcache.extract.trials import texture

COUNT = 24
COPIES = {f"again{number}": f"v{number}" for number in range(0, COUNT, 2)}


def write_video(path, number, *, altered=False):
    def draw(frame, width, height):
        margin = 2 * altered
        whole = texture(height + 2 * margin, width + 2 * margin, 2 * number + (frame >= 4))
        return whole[margin : margin + height, margin : margin + width] // 5 * 4 + 20 * np.uint8(altered)

    write_clip(path, range(8), fps=4, size=(128, 96) if altered else (80, 48), draw=draw)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("duplicates")
    for name in ("videos", "copies"):
        (folder / name).mkdir()
    for number in range(COUNT):
        write_video(folder / "videos" / f"v{number}.mp4", number)
    for copy, original in COPIES.items():
        write_video(folder / "copies" / f"{copy}.mp4", int(original[1:]), altered=True)
    (folder / "weights").write_text("none")
    extract(folder, "videos", folder / "first")
    extract(folder, "copies", shutil.copytree(folder / "first", folder / "both"))
    return folder


def extract(folder, source, store, **options):
    feature = f"pattern=scenes:Blotches,weights={folder / 'weights'}"
    extract_features(folder / source, store, feature, workers=1, **options)


def captioned(store, splits):
    rows = "".join(f"{item},a view of {item},{split or ''}\n" for item, split in splits.items())
    (table := store.parent / "captions.csv").write_text("id,caption,split\n" + rows)
    annotate(store, table)
    return splits_of(store)


def splits_of(store):
    return {item: note.split for item, note in open_store(store).annotations().items()}


def test_copies_are_grouped_and_those_across_splits_are_named(prepared, tmp_path):
    store = shutil.copytree(prepared / "both", tmp_path / "store")
    captioned(store, {"v0": "train", "again0": "test", "v2": "train", "again2": "train"})
    found = json.loads(reelcache_in_process("duplicates", store, "--json").stdout)
    assert found["groups"] == sorted(map(list, COPIES.items())) and found["across_splits"] == [["again0", "v0"]]
    assert "again0 (test), v0 (train)" in reelcache_in_process("duplicates", store).stdout
    assert find_duplicates(prepared / "first").groups == []


@pytest.mark.parametrize("order", ["captions last", "captions first", "copies later"])
def test_the_seeded_split_keeps_copies_together_and_can_still_grow(prepared, tmp_path, order):
    ids = [*(f"v{number}" for number in range(COUNT - 1)), *COPIES]
    assert any(seeded_split(ids)[copy] != seeded_split(ids)[original] for copy, original in COPIES.items())
    store = shutil.copytree(prepared / ("both" if order == "captions last" else "first"), tmp_path / "store")
    earlier = captioned(store, dict.fromkeys(ids[: COUNT - 1])) if order == "copies later" else {}
    if order == "captions first":
        annotate(store := tmp_path / "new", table_of(ids, tmp_path))
        extract(prepared, "videos", store)
    extract(prepared, "copies", store)
    splits = splits_of(store) if order == "captions first" else captioned(store, dict.fromkeys(ids))
    assert all(splits[copy] == splits[original] for copy, original in COPIES.items())
    assert earlier.items() <= splits.items() and set(splits.values()) == {"train", "val", "test"}
    annotate(store, table_of([*ids, f"v{COUNT - 1}"], tmp_path))
    assert splits.items() < splits_of(store).items() and None not in splits_of(store).values()


def table_of(ids, folder):
    (folder / "captions.csv").write_text("id,caption\n" + "".join(f"{item},a view of {item}\n" for item in ids))
    return folder / "captions.csv"


def awaiting_copies(prepared, folder):
    """A store that has the videos, and seeded splits for their copies too."""
    annotate(store := folder / "store", table_of([*(f"v{number}" for number in range(COUNT)), *COPIES], folder))
    extract(prepared, "videos", store)
    return store


def parted_copies(store):
    splits = splits_of(store)
    return [copy for copy, original in COPIES.items() if splits.get(copy, splits[original]) != splits[original]]


def test_a_withdrawn_file_among_the_sources_does_not_keep_copies_apart(prepared, tmp_path):
    remove_items(store := awaiting_copies(prepared, tmp_path), ["again0"])
    assert parted_copies(store)
    extract(prepared, "copies", store)
    assert not parted_copies(store)


def test_a_shard_that_waited_for_its_turn_does_not_part_the_copies_again(prepared, tmp_path, monkeypatch):
    store, copies = awaiting_copies(prepared, tmp_path), shutil.copytree(prepared / "copies", tmp_path / "copies")
    for name in ("x1", "x2"):  # With identical files in it, every shard takes a turn.
        shutil.copy(copies / "again0.mp4", copies / f"{name}.mp4")
    shared_footage = arrivals.shared_footage

    def let_the_other_finish(opened):
        monkeypatch.undo()
        extract(prepared, copies, store, shard="1/2")
        return shared_footage(opened)

    monkeypatch.setattr(arrivals, "shared_footage", let_the_other_finish)
    extract(prepared, copies, store, shard="0/2")
    assert len(open_store(store)["pattern"]) == COUNT + len(COPIES) + 2 and not parted_copies(store)


def test_the_split_stays_seeded_when_the_file_that_drew_it_is_withdrawn(tmp_path):
    store = create_store(tmp_path / "store")

    def add(contents):
        with store.writer() as writer:
            writer.declare("f", Provenance(kind="imported", type="vectors", settings={}, identity={}))
            for item, content in contents.items():
                writer.add("f", item, {"values": np.ones((1, 2))}, Source(hash=content))
        return captioned(tmp_path / "store", dict.fromkeys(store["f"].ids))

    originals = {f"v{number}": str(number) for number in range(100)}
    before = add(originals | {f"a{number}": str(number) for number in range(20)})
    assert {item: before[item] for item in originals} != seeded_split(originals)
    remove_items(tmp_path / "store", before.keys() - originals)
    after = add({f"w{content}": content for content in originals.values()} | {"other": "other"})
    assert after["other"] and all(after[f"w{content}"] == after[v] == before[v] for v, content in originals.items())


def test_a_copy_of_a_listed_test_video_is_not_drawn_into_training(prepared, tmp_path):
    store = shutil.copytree(prepared / "both", tmp_path / "store")
    (tmp_path / "test.txt").write_text("v0\nv1\n")
    annotate(store, table_of(open_store(store)["pattern"].ids, tmp_path), splits={"test": tmp_path / "test.txt"})
    assert [item for item, split in splits_of(store).items() if split is None] == ["again0"]


@pytest.mark.parametrize("trained_on", ["both", "first"])
def test_a_score_leaves_out_a_copy_of_a_training_video(prepared, tmp_path, trained_on):
    store = shutil.copytree(prepared / trained_on, tmp_path / "store")
    train = {f"v{number}": "train" for number in range(10)}
    test = dict.fromkeys(["again0", "again2", "again12", "again14"], "test")
    captioned(store, train | test)
    reelcache.train_captioner(store, tmp_path / "run", settings=SMALL | {"epochs": 1}, device="cpu")
    if trained_on == "first":
        extract(prepared, "copies", store := tmp_path / "other")
        captioned(store, test)
    result = reelcache.evaluate_run(tmp_path / "run", store=store, meteor=False, device="cpu")
    assert sorted(result.captions) == ["again12", "again14"]
    assert "as near copies ('again0 = v0', 'again2 = v2')" in " ".join(result.scores.warnings)


def test_other_clips_of_a_fixed_camera_are_no_copies():
    random = np.random.default_rng(0)
    sketches = np.repeat(random.normal(size=(10, 1, 128)), 20, axis=0) + 0.05 * random.normal(size=(200, 4, 128))
    sketches[1] = sketches[0] + 0.02 * random.normal(size=(4, 128))
    assert set(copy_pairs(sketches)) == {(0, 1), (1, 0)}
    assert copy_pairs(np.tile(random.normal(size=128), (20, 4, 1))) == []


def test_random_trees_find_the_close_pairs_that_comparing_all_finds(monkeypatch):
    random = np.random.default_rng(0)
    vectors = np.tile(random.normal(size=(1000, 64)), (2, 1)) + 0.2 * random.normal(size=(2000, 64))
    monkeypatch.setattr(neighbours, "_LEAF", 64)
    rows, distances = neighbours.nearest_neighbours(vectors, 8)
    np.testing.assert_array_equal(rows[:, 0], np.roll(np.arange(2000), 1000))
    np.testing.assert_allclose(distances, np.square(vectors[:, None] - vectors[rows]).sum(axis=2), rtol=1e-3)
    assert all(len(set(row)) == 8 for row in rows.tolist())
