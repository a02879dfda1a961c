"""Stores of formats 1 and 2 whose captions came before their sounds, which lie in subfolders.

Each release's own code made its stores in the archive, with the features below. Never make it again.
"""

import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from store_samples import add_items

import reelcache
from reelcache import describe_store, open_store
from reelcache.cache_schema.records import Annotation, Source

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "captions-first.zip"
TOPIC = "topic=category,weights=random"
both_versions = pytest.mark.parametrize("version", [1, 2])


def expected(version):
    return {
        "hen": Annotation(("a hen",), "train", "pets"),
        "pets/cat": Annotation(("un café pour le chat",), "val", "pets", "cat"),
        "pets/dog": Annotation(("a dog barks",), "train", "pets", "dog.wav"),
        "cars/van": Annotation(("it's a van",), "test", "cars", "van", ((0, 0.25),) if version == 2 else ()),
    }


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


@both_versions
@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_captions_are_read_with_their_items_in_the_order_that_runs_know(version, suffix):
    assert list(open_store(f"v{version}{suffix}").annotations().items()) == list(expected(version).items())
    assert reelcache.verify_store(f"v{version}{suffix}").ok


@both_versions
def test_nothing_is_extracted_again_before_or_after_the_upgrade(version):
    store = f"v{version}"
    for format_version in (version, 3):
        assert reelcache.extract_features("sounds", store, "mfcc").due == {"mfcc": 0}
        assert reelcache.extract_features([], store, TOPIC).due == {"topic": 0}
        assert describe_store(store)["format_version"] == format_version
        reelcache.compact_store(store)
    with open_store(store).writer() as writer:
        writer.annotate("cars/van", replace(expected(version)["cars/van"], spans=((0, 1),)))
    assert [reelcache.extract_features([], store, TOPIC).due["topic"] for _ in range(2)] == [1, 0]


@both_versions
@pytest.mark.parametrize(
    "write",
    [
        lambda store: add_items(open_store(store), {"cat": Source(), "wild/dog": Source()}),
        lambda store: reelcache.rename_feature(store, "mfcc", "sound"),
        lambda store: reelcache.remove_feature(store, "topic"),
        lambda store: reelcache.verify_store(store, accept_loss=True),
        reelcache.compact_store,
    ],
)
def test_the_first_write_ties_captions_for_good(version, write):
    write(store := f"v{version}")
    assert describe_store(store)["format_version"] == 3 and open_store(store).annotations() == expected(version)


@both_versions
def test_packing_unpacking_and_withdrawing_keep_each_caption_with_its_item(version):
    reelcache.pack_stores([f"v{version}"], "packed.zarr")
    reelcache.unpack_store(f"v{version}.h5", "live")
    assert open_store("packed.zarr").annotations() == open_store("live").annotations() == expected(version)
    reelcache.remove_items(f"v{version}", ["pets/dog"])
    assert open_store(f"v{version}").annotations().keys() == {"hen", "pets/cat", "cars/van"}
