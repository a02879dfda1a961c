import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from store_samples import add_items

from reelcache.cache_schema.annotate import annotate
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store
from reelcache.captions.splits import seeded_split
from reelcache.errors import ReelcacheError, UsageError

CLIPS = [f"v{number}" for number in range(40)]


@pytest.fixture
def store(tmp_path):
    return create_store(tmp_path / "store")


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


def extract(store, ids):
    add_items(store, dict.fromkeys(ids, Source()))


def splits(store):
    return {item: annotation.split for item, annotation in store.annotations().items() if annotation.split}


@pytest.mark.parametrize("format", ["hdf5", "zarr"])
def test_annotating_again_replaces(tmp_path, write, format):
    store = create_store(tmp_path / "store", format=format)
    extract(store, ["a", "b", "bare"])
    file = write("c.csv", "id,caption,split\na.mp4,one,train\na.mp4,two,\nb,three,val\nb,,\nlost,x y,test\nlost,z,test")
    summary = annotate(store, [file, file])
    assert annotate(store, [file]) == summary
    assert (summary.items, summary.captions, summary.captions_without_video, summary.seeded) == (3, 5, 2, 0)
    assert (summary.ids_without_video, summary.videos_without_caption) == (["lost"], ["bare"])
    assert summary.splits_with_features == {"train": 1, "val": 1}
    assert "passed over 1 empty captions" in summary.warnings[0]
    annotate(store, [write("d.json", {"b": ["four"]})], overwrite=True)
    assert store.annotations()["a"] == Annotation(("one", "two"), "train", source_id="a.mp4")
    assert store.annotations()["b"] == Annotation(("four",), "val")


def test_lists_win_and_nothing_else_leaks_into_their_splits(store, write):
    file = write("test_info.json", {item: ["x"] for item in CLIPS})
    lists = {"train": write("a.txt", "v0\nv1.mp4"), "dev": write("b.txt", "v2\nstranger"), "test": write("c.txt", "v3")}
    summary = annotate(store, [file], splits=lists)
    assert splits(store) == {"v0": "train", "v1": "train", "v2": "val", "v3": "test"}
    assert "'stranger'" in summary.warnings[0]
    annotate(store, splits={"test": write("c.txt", "v1\nv9")})
    assert splits(store) == {"v0": "train", "v1": "test", "v2": "val", "v9": "test"}
    assert all(annotation.captions == ("x",) for annotation in store.annotations().values())


def test_lists_among_the_files_count_by_name_and_outlive_new_captions(store, write):
    file = write("tokens.txt", "".join(f"{item}.jpg#0\tA dog .\n" for item in CLIPS))
    lists = [write(f"F.{name}Images.txt", f"v{index}.jpg\n") for index, name in enumerate(["dev", "test", "train"])]
    for files in ([file, *lists], [file]):
        annotate(store, files)
        assert splits(store) == {"v0": "val", "v1": "test", "v2": "train"}


def test_seeded_split_covers_items_with_features_and_grows_without_moving_them(store, write):
    file = write("c.json", {item: ["x"] for item in CLIPS})
    extract(store, CLIPS[:25])
    assert annotate(store, [file]).seeded == 25
    first = splits(store)
    assert set(first) == set(CLIPS[:25]) and set(first.values()) == {"train", "val", "test"}
    annotate(store, [file])
    assert splits(store) == first
    extract(store, CLIPS[25:])
    assert annotate(store, [file]).seeded == 40
    assert first.items() <= splits(store).items()


def test_test_list_alone_leaves_the_rest_to_a_seeded_train_and_val(store, write):
    annotate(store, [write("c.json", {item: ["x"] for item in CLIPS})])
    summary = annotate(store, splits={"test": write("ids.txt", "v1\nv2")})
    assert (summary.seeded, summary.splits["test"], sum(summary.splits.values())) == (38, 2, 40)
    assert summary.splits["val"] > 0


@given(st.sets(st.text("abc123", min_size=1), min_size=1, max_size=12))
def test_seeded_split_fills_train_then_val_then_test(ids):
    split = seeded_split(ids)
    assert set(split) == ids
    assert set(split.values()) == set(("train", "val", "test")[: len(ids)])


def test_seeded_split_holds_out_two_tenths():
    counts = Counter(seeded_split([str(number) for number in range(5000)]).values())
    assert 430 < counts["val"] < 570 and 430 < counts["test"] < 570


@pytest.mark.parametrize("extract_first", [True, False])
def test_base_names_find_items_in_subfolders_in_either_order(store, write, extract_first):
    file = write("train.tsv", "a.jpg\ta dog")
    if extract_first:
        extract(store, ["pets/a"])
    annotate(store, [file])
    extract(store, ["pets/a"])
    assert store.annotations() == {"pets/a": Annotation(("a dog",), "train", source_id="a.jpg")}
    assert annotate(store, [file]).captions == 1


@pytest.mark.parametrize("ids", [[], ["-yt_1_5"]])
def test_msvd_files_reach_the_same_item(store, write, ids):
    extract(store, ids)
    id_map = write("map.txt", "-yt_1_5 vid1\r\n")
    annotate(store, [write("sents_train_lc.txt", "vid1\ta cat\n")], id_map=id_map)
    assert store.annotations() == {"-yt_1_5": Annotation(("a cat",), "train", source_id="vid1")}
    table = write("c.csv", "VideoID,Start,End,Language,Description\n-yt,1,5,English,A cat.")
    annotate(store, [table], id_map=id_map, overwrite=True)
    assert store.annotations() == {"-yt_1_5": Annotation(("A cat.",), "train", source_id="vid1")}


def test_forgotten_id_map_is_pointed_out_and_leaves_nothing_behind(store, write):
    extract(store, ["clip"])
    file = write("sents_train.txt", "vid1\ta cat\n")
    assert "--id-map" in annotate(store, [file]).warnings[0]
    assert annotate(store, [file], id_map=write("map.txt", "vid1,clip")).items == 1
    assert list(store.annotations()) == ["clip"]


@pytest.mark.parametrize("item", ["COCO_9", "9"])
def test_coco_numbers_are_kept_and_usable_in_lists(store, write, item):
    extract(store, [item])
    coco = {"images": [{"file_name": "COCO_9.jpg", "id": 9}], "annotations": [{"image_id": 9, "caption": "x"}]}
    annotate(store, [write("c.json", coco)], splits={"test": write("ids.txt", "9")})
    assert store.annotations() == {item: Annotation(("x",), "test", source_id=9)}


def test_listed_item_without_captions_gets_its_split(store, write):
    extract(store, ["a"])
    annotate(store, splits={"test": write("ids.txt", "a")})
    assert store.annotations() == {"a": Annotation(split="test")}


def test_errors_change_nothing(store, write):
    file, ids = write("train.json", {"a": "x"}), write("ids.txt", "a")
    with pytest.raises(ReelcacheError, match="also in the train list"):
        annotate(store, [file], splits={"train": ids, "test": ids})
    with pytest.raises(ReelcacheError, match="already in train"):
        annotate(store, [file, write("test.json", {"a": "y"})])
    with pytest.raises(ReelcacheError, match="none of its ids"):
        annotate(store, [file], splits={"test": write("other.txt", "z")})
    with pytest.raises(UsageError, match="Did you mean 'test'"):
        annotate(store, [file], splits={"tset": ids})
    with pytest.raises(UsageError, match="Name a caption file"):
        annotate(store)
    store.refresh()
    assert store.annotations() == {}


def test_real_msvd(store, real_data):
    folder = real_data / "msvd"
    extract(store, [path.stem for path in (folder / "videos").iterdir()])
    summary = annotate(store, sorted(folder.glob("sents_*")), id_map=folder / "youtube_mapping.txt")
    assert (summary.splits, summary.videos_without_caption) == ({"train": 1200, "val": 100, "test": 670}, [])


def test_real_msrvtt_resplit(store, real_data):
    folder = real_data / "msrvtt"
    lists = {name: folder / f"1k_{name}.txt" for name in ("train", "val", "test")}
    summary = annotate(store, [folder / "test_videodatainfo.json.zip"], splits=lists)
    assert (summary.captions, summary.splits) == (59_800, {"train": 700, "val": 100, "test": 200})
    assert store.annotations()["video7010"].category == "howto"


def test_real_flickr8k(store, real_data):
    summary = annotate(store, sorted((real_data / "flickr8k").glob("Flickr*.txt")))
    assert (summary.captions, summary.splits) == (40_460, {"train": 6000, "val": 1000, "test": 1000})
