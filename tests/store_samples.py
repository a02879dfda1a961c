"""Small stores whose right content is known. The format-1 fixtures were written by ``fill``, and
those of format 2 by ``fill_second_format``, and those of format 3 by ``fill_third_format``.
"""

from dataclasses import replace

import numpy as np
import pytest

from reelcache import compact_store, remove_items, restore_items
from reelcache.cache_schema.arrivals import adding_items
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store

both_formats = pytest.mark.parametrize("format", ["hdf5", "zarr"])
SUFFIX = {"hdf5": ".h5", "zarr": ".zarr"}
IDS = ["video0", "video1", "video2", "café/clip 3"]
ANNOTATIONS = {
    "video0": Annotation(("a dog runs", "un chien court à l'eau"), "train", "pets", 0),
    "video1": Annotation(("a cat",), "train"),
    "video2": Annotation((), "test", None, "vid2"),
}
SAID = {"video0": ["héllo, 世界", "", "two\nlines"], "video2": []}
TIMED = Annotation(("it starts", "all of it"), "train", spans=((0.0, 1.5), None))


def recipe(type="vectors", **settings):
    return Provenance(kind="sample", type=type, settings=settings, identity={"version": 1})


def item(name, number):
    rows = 1 + number % 3
    if name == "r18":
        values = np.arange(rows * 6, dtype=np.float32).reshape(rows, 6) + 100 * number + 0.5
    else:
        values = np.zeros((rows, 128, 8, 8), np.float16)
        values[:, number % 128] = np.arange(1, rows + 1)[:, None, None]
    return {"values": values, "times": np.arange(rows) / 5}


def source(number):
    return Source(1000 + number, number, f"hash{number}", f"video{number}.mp4")


def add(store, name, numbers, ids=None):
    with store.writer() as writer:
        writer.declare(name, recipe("maps" if name == "maps" else "vectors"))
        for number, id in zip(numbers, ids or [f"video{number}" for number in numbers], strict=True):
            writer.add(name, id, item(name, number), source(number))
    return store


def fill(path, format):
    """Two segments. The second replaces the first's values of video1."""
    store = add(create_store(path, format=format), "r18", [0, 9], IDS[:2])
    with store.writer() as writer:
        for name, first in [("r18", 1), ("maps", 0)]:
            writer.declare(name, recipe("maps" if name == "maps" else "vectors"))
            for number in range(first, 4):
                writer.add(name, IDS[number], item(name, number), source(number), partial=number == 2)
        writer.fail("r18", "broken", source(7), "no video stream")
        writer.absent("r18", "silent", source(8), "no audio")
        for id, annotation in ANNOTATIONS.items():
            writer.annotate(id, annotation)
    return store


def fill_second_format(path, format):
    """What ``fill`` writes, compacted; then a field of text, timed captions and a withdrawal."""
    store = fill(path, format)
    compact_store(path)
    with store.writer() as writer:
        writer.declare("said", recipe("text"))
        for id, texts in SAID.items():
            writer.add("said", id, {"text": np.array(texts, str), "times": np.arange(len(texts)) / 2}, source(0))
        writer.annotate("video0", TIMED)
    remove_items(path, ["video1"])
    store.refresh()
    return store


def fill_third_format(path, format):
    """What ``fill_second_format`` writes; then a restored item with its folder, and a caption with its origin."""
    add(fill_second_format(path, format), "r18", [5], ["back"])
    remove_items(path, ["back"])
    restore_items(path, ["back"])
    with create_store(path).writer() as writer:
        writer.declare("r18", recipe())
        writer.add("r18", "back", item("r18", 6), replace(source(6), folder="0badcafe"))
        writer.annotate("video2", replace(ANNOTATIONS["video2"], captions=("from a file",), origins=(7,)))


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for field, values in expected.items():
        np.testing.assert_array_equal(found[field], values, strict=True)


def assert_filled(store):
    assert store.features == ["maps", "r18"]
    for name in store:
        assert store[name].ids == sorted(IDS)
        bulk = dict(store[name].read_many(IDS))
        for number, id in enumerate(IDS):
            assert_same(store[name][id], item(name, number))
            assert_same(bulk[id], item(name, number))
            assert (store[name].records[id].source, store[name].records[id].partial) == (source(number), number == 2)
    records = store["r18"].records
    assert (records["broken"].status, records["broken"].reason) == ("failed", "no video stream")
    assert (records["silent"].status, records["silent"].reason) == ("absent", "no audio")
    assert store.annotations() == ANNOTATIONS


def add_items(store, sources):
    """Give each id one row of the feature ``f``, as a command that adds items does."""
    store.refresh()
    with adding_items(store, sources), store.writer() as writer:
        writer.declare("f", Provenance(kind="imported", type="vectors", settings={}, identity={}))
        for id, source in sources.items():
            writer.add("f", id, {"values": np.ones((1, 2), np.float32)}, source)


def segments(path):
    return sorted(entry for entry in (path / "segments").iterdir() if entry.suffix != ".index")


def flip(container, values):
    """Change one bit of the stored copy of an uncompressed array."""
    files = [file for file in [container, *container.rglob("*")] if file.is_file()]
    (file,) = [file for file in files if values.tobytes() in file.read_bytes()]
    data = bytearray(file.read_bytes())
    data[data.index(values.tobytes())] ^= 1
    file.write_bytes(data)
