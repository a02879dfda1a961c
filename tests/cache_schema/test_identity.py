"""A caption is tied to its item once, when one of the two is written."""

import wave

import numpy as np
import pytest
from store_samples import add_items

import reelcache
from reelcache import annotate, import_features, open_store
from reelcache.cache_schema.arrivals import adding_items
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.captions.ids import id_key


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def caption(store, *ids):
    with open("captions.csv", "w") as file:
        file.write("id,caption,split,category\n" + "".join(f"{id},of {id},train,pets\n" for id in ids))
    annotate(store, ["captions.csv"])


def arrive(store, *ids):
    add_items(create_store(store), dict.fromkeys(ids, Source()))


def captions(store):
    return {id: note.captions[0] for id, note in open_store(store).annotations().items()}


@pytest.mark.parametrize("later", ["clip", "b/clip"])
@pytest.mark.parametrize("captions_first", [True, False])
def test_a_later_video_never_takes_a_caption_from_its_item(later, captions_first):
    if captions_first:
        caption("s", "clip")
    arrive("s", "a/clip")
    if not captions_first:
        caption("s", "clip")
    arrive("s", later)
    assert captions("s") == {"a/clip": "of clip"}


def test_a_caption_that_fits_two_items_waits_whichever_shard_comes_first(tmp_path):
    for number, name in enumerate(["a/clip", "a/only", "b/clip"], 1):
        (tmp_path / "sounds" / name).parent.mkdir(parents=True, exist_ok=True)
        with wave.open(f"sounds/{name}.wav", "w") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(np.full(4000, number, "i2").tobytes())
    caption("s", "clip", "only")
    assert reelcache.extract_features("sounds", "s", "own_sound:Peak", shard="0/3", workers=1).items == 1
    assert captions("s") == {"a/only": "of only", "clip": "of clip"}


def test_captions_that_are_written_during_an_extraction_are_tied_at_its_end():
    store = create_store("s")
    with adding_items(store, {"a/clip": Source()}):
        caption("s", "clip")
    assert captions("s") == {"a/clip": "of clip"}


def test_a_waiting_caption_never_displaces_an_items_own_and_is_not_lost():
    caption("s", "kite.jpg", "kite.png")
    caption("s", "kite")
    add_items(create_store("s"), {"kite": Source(path="kite.png")})
    assert captions("s") == {name: f"of {name}" for name in ("kite", "kite.jpg", "kite.png")}


def test_a_feature_made_from_waiting_labels_does_not_keep_them_from_their_videos():
    caption("s", "clip")
    reelcache.extract_features([], "s", "category,weights=random")
    arrive("s", "a/clip")
    assert captions("s") == {"a/clip": "of clip"}


def test_packing_ties_one_stores_captions_to_anothers_items():
    caption("words", "clip")
    arrive("values", "a/clip")
    assert reelcache.pack_stores(["words", "values"], "p.h5", splits=["train"]).items == {"f": 1}
    assert captions("p.h5") == {"a/clip": "of clip"}


def test_the_items_are_indexed_once_for_any_number_of_caption_files(tmp_path, monkeypatch):
    names, looked_at = [f"c{number}" for number in range(40)], []
    np.savez(tmp_path / "f.npz", feats=np.ones((40, 1, 2)), ids=names)
    monkeypatch.setattr("reelcache.captions.ids.id_key", lambda name: looked_at.append(name) or id_key(name))
    counts = {}
    for count in (1, 20):
        import_features(store := tmp_path / f"store{count}", tmp_path / "f.npz", "f")
        files = [tmp_path / f"part{number}.csv" for number in range(count)]
        for number, file in enumerate(files):
            file.write_text("id,caption\n" + "".join(f"{name}.mp4,a dog\n" for name in names[number::count]))
        looked_at.clear()
        assert annotate(store, files).videos_without_caption == []
        counts[count] = len(looked_at)
    assert counts[20] == counts[1]
