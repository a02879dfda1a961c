"""An id means one thing: it passes to no other file, and a withdrawn one stays out."""

import os
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest
from commands import reelcache_in_process
from store_samples import add, add_items, both_formats, fill, item, source

import reelcache
from reelcache import ReelcacheError, annotate, compact_store, open_store, pack_stores, remove_items, restore_items
from reelcache.cache_schema.container import tables
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(folder, **levels):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, level in levels.items():
        with wave.open(f"{folder}/{name}.wav", "w") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(np.full(4000, level, "i2").tobytes())


def extract(sources, store="s", name="f", **options):
    return reelcache.extract_features(sources, store, f"{name}=own_sound:Peak", workers=1, **options)


def table(name, **captions):
    Path(name).write_text("id,caption,split\n" + "".join(f"{id},{text},train\n" for id, text in captions.items()))
    return name


def captions(store="s"):
    return {id: note.captions for id, note in open_store(store).annotations().items()}


def test_a_second_folder_takes_over_no_id_unless_it_is_told_to():
    record("monday", a=1, b=2)
    record("tuesday", a=3, b=4)
    reelcache.extract_features("monday", "s", ["f=own_sound:Peak", "g=own_sound:Peak"], workers=1)
    monday = open_store("s")["f"].records["a"]
    for name in ("f", "new"):
        with pytest.raises(ReelcacheError, match=r"'a' was extracted from another file.*--overwrite"):
            extract("tuesday", name=name)
    assert open_store("s")["f"].records["a"] == monday
    assert extract("tuesday", overwrite=True).due == {"f": 2}
    assert open_store("s")["f"].records["a"].checksum != monday.checksum and open_store("s")["g"].ids == []
    assert extract("tuesday", name="g", dry_run=True).due == {"g": 2}


def test_an_edited_file_is_the_same_item_but_one_elsewhere_or_on_a_reused_card_is_not():
    record("card", a=1, b=2, c=3)
    extract("card")
    shutil.copytree("card", "moved")
    assert extract("moved", dry_run=True).due == {"f": 0}
    record("card", a=4, b=5)
    for sources, shard, due in (("card", None, 2), ("card", "0/3", 1), ("card/a.wav", None, 1)):
        assert extract(sources, shard=shard, dry_run=True).due == {"f": due}
    record("card", c=6)
    record("moved", a=7)
    for sources, shard in (("card", None), ("card", "0/3"), ("moved", None)):
        with pytest.raises(ReelcacheError, match="another file"):
            extract(sources, shard=shard)


def test_files_of_one_size_and_time_are_told_apart_by_their_content():
    for folder, level in (("monday", 1), ("tuesday", 2)):
        record(folder, a=level)
        os.utime(f"{folder}/a.wav", ns=(0, 0))
    extract("monday")
    with pytest.raises(ReelcacheError, match="another file"):
        extract("tuesday")


def test_numbers_that_are_off_by_one_are_refused_in_any_order():
    record("v", **{f"vid{number}": number + 1 for number in range(12)})
    file = table("c.csv", **{f"vid{number + 1}.wav": f"file {number}" for number in range(12)})
    annotate("words", file)
    with pytest.raises(ReelcacheError, match=r"shifted by one.*--shift -1"):
        extract("v", "words")
    add_items(create_store("s"), {f"vid{number}": Source() for number in range(12)})
    for command in (lambda: annotate("s", file), lambda: pack_stores(["s", "words"], "p.h5")):
        with pytest.raises(ReelcacheError, match=r"shifted by one.*--shift -1"):
            command()
    reelcache_in_process("annotate", "s", file, "--shift", -1)
    assert captions() == {f"vid{number}": (f"file {number}",) for number in range(12)}
    annotate("s", file, shift=0)
    assert captions()["vid5"] == ("file 4",)


@both_formats
def test_a_caption_file_replaces_its_own_captions_and_no_others(format):
    create_store("s", format=format)
    annotate("s", table("first.csv", a="a tpyo", b="two"))
    with pytest.raises(ReelcacheError, match=r"1 items \('a'\) already have captions from another file.*--add"):
        annotate("s", table("first, corrected.csv", a="no typo", b="two"))
    annotate("s", table("second.csv", a="more", c="three"))
    assert captions()["a"] == ("a tpyo", "more")
    compact_store("s")
    annotate("s", table("first.csv", a="no typo", b="two"))
    assert captions() == {"a": ("no typo", "more"), "b": ("two",), "c": ("three",)}
    reelcache_in_process("annotate", "s", shutil.move("second.csv", "moved.csv"), "--add")
    annotate("s", table("moved.csv", a="much more"))
    assert captions()["a"] == ("no typo", "much more")
    with pytest.raises(ReelcacheError, match="in a recipe"):
        annotate("s", "first.csv", add=False)
    annotate("s", table("third.csv", a="only"), overwrite=True)
    assert captions()["a"] == ("only",)


def test_a_second_file_of_timed_captions_is_not_added_unasked():
    Path("en.csv").write_text("id,start,end,caption\na,0,2,a dog\n")
    Path("fr.csv").write_text("id,start,end,caption\na,0,2,un chien\n")
    annotate("s", "en.csv")
    with pytest.raises(ReelcacheError, match="already have captions from another file"):
        annotate("s", "fr.csv")
    assert captions() == {"a": ("a dog",)}


def test_merging_refuses_an_id_with_two_files_or_two_annotations():
    add(create_store("a"), "r18", [0, 1])
    add(create_store("b"), "maps", [5], ["video1"])
    with pytest.raises(ReelcacheError, match=r"'video1'\) are of other files in b than in a.*--last-wins"):
        pack_stores(["a", "b"], "p.h5")
    assert pack_stores(["a", "b"], "p.h5", last_wins=True).items == {"maps": 1, "r18": 1}
    annotate("a", table("a.csv", video0="one"))
    annotate("c", table("c.csv", video0="two"))
    with pytest.raises(ReelcacheError, match="have other captions"):
        pack_stores(["a", "c"], "q.h5")
    Path("labels.csv").write_text("id,category,split\nvideo0,pets,train")
    annotate("labels", "labels.csv")
    pack_stores(["a", "labels"], "q.h5")
    note = open_store("q.h5").annotations()["video0"]
    assert (note.captions, note.category) == (("one",), "pets")


def test_a_withdrawn_item_stays_out_under_any_name_until_it_is_restored():
    record("v/pets", a=1, b=2)
    extract("v")
    annotate("s", file := table("c.csv", a="private", b="public"))
    pack_stores(["s"], "old.h5")
    remove_items("s", ["pets/a"])
    compact_store("s")
    assert (extract("v").withdrawn, extract("v/pets/a.wav").withdrawn) == (["pets/a"], ["a"])
    assert annotate("s", file).withdrawn == ["a"]
    pack_stores(["s"], "new.h5", licence="mit")
    reelcache.unpack_store("new.h5", "unpacked")
    assert extract("v", "unpacked").withdrawn == ["pets/a"] and open_store("new.h5").about == {"licence": "mit"}
    pack_stores(["new.h5", "old.h5"], "merged.zarr", licence="mit")
    for store in ("s", "unpacked", "merged.zarr"):
        assert list(captions(store)) == list(open_store(store)["f"].records) == ["pets/b"]
        assert reelcache.verify_store(store).ok
    Path("back.txt").write_text("pets/a.wav")
    assert "Restored 1 items" in reelcache_in_process("restore", "unpacked", "--items", "back.txt").stdout
    assert extract("v", "unpacked").due == {"f": 1} and not annotate("unpacked", file).withdrawn
    assert pack_stores(["unpacked"], "again.h5").items == {"f": 2}
    assert pack_stores(["unpacked", "new.h5"], "again.h5").withdrawn == ["pets/a"]
    with pytest.raises(ReelcacheError, match="is withdrawn from"):
        restore_items("s", ["pets/b"])


def test_the_captions_of_a_withdrawn_item_pass_to_no_other():
    add_items(create_store("s"), {"a": Source(), "pets/a": Source(), "b": Source()})
    remove_items("s", ["a"])
    assert annotate("s", table("c.csv", a="private", b="public")).withdrawn == ["a"]
    assert captions() == {"b": ("public",)}


def test_withdrawing_leaves_the_equal_labels_of_others():
    annotate("s", table("c.csv", a="a cat", b="a cat"))
    add_items(open_store("s"), {"cats/a": Source(), "cats/b": Source()})
    remove_items("s", ["cats/a"])
    assert captions() == {"cats/b": ("a cat",)}


def test_neither_a_running_job_nor_an_import_brings_a_withdrawn_item_back():
    store = fill("s", "hdf5")
    remove_items("s", ["video1"])
    assert "video1" not in add(store, "r18", [1])["r18"]
    np.savez("x.npz", **{"0": np.ones(2), "1": np.ones(2)})
    summary = reelcache.import_features("s", "x.npz", "x")
    assert (summary.imported, summary.withdrawn, summary.unmatched) == (1, ["video1"], [])
    restore_items("s", ["video1"])
    assert "video1" not in open_store("s")["r18"] and "video1" in add(open_store("s"), "r18", [1])["r18"]


def test_an_item_that_came_back_to_a_store_of_format_2_stays():
    store = open_store(shutil.copytree(FIXTURES / "store-v2" / "live-hdf5", "s"))
    with store._writer(30) as writer:  # As the older release did, it leaves the format alone.
        writer.declare("r18", store["r18"].provenance)
        writer.add("r18", "video1", item("r18", 1), source(1))
    assert store.contents.version == 2 and "video1" in store["r18"]
    compact_store("s")
    assert open_store("s").contents.version == tables.FORMAT_VERSION and "video1" in open_store("s")["r18"]


def test_renaming_and_unpacking_go_on_beside_a_compaction():
    for command in (
        reelcache.unpack_store,
        lambda store, new, **more: reelcache.rename_feature(store, "r18", new, **more),
    ):
        shutil.rmtree("s", ignore_errors=True)
        fill("s", "hdf5")
        done = []
        command("s", "look", progress=lambda *_, done=done: done or done.append(compact_store("s")))
    assert len(open_store("look")["r18"]) == len(open_store("s")["look"]) == 4
