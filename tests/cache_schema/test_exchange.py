import os
import pickle

import h5py
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from store_samples import IDS, add, fill, item, recipe, source

from reelcache.cache_schema.annotate import annotate
from reelcache.cache_schema.exchange.exporting import export_features
from reelcache.cache_schema.exchange.importing import import_features
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import create_store, open_store
from reelcache.errors import ReelcacheError

STACK = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def folder(path, arrays):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / f"{name}.npy", array)
    return path


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def annotated(path, ids):
    with create_store(path).writer() as writer:
        for id in ids:
            writer.annotate(id, Annotation(("a caption",)))


def contents(path):
    feature = open_store(path)["x"]
    return {id: feature[id]["values"].tolist() for id in feature}


@pytest.mark.parametrize("known", [[], ["video7", "video8"]])
@pytest.mark.parametrize(
    ("write", "arrays"),
    [
        (folder, {"video7": STACK[0], "video8": STACK[1], "._video7": np.zeros(1)}),
        (folder, {"video7_timm": STACK[0], "video8_timm": STACK[1]}),
        (hdf5, {"video7": STACK[0], "video8": STACK[1].astype(">f8")}),
        (hdf5, {"7": STACK[0], "8": STACK[1]}),
        (hdf5, {"feats": STACK, "ids": [b"video7", b"video8"]}),
        (hdf5, {"anything": STACK[::-1], "video_ids": [8, 7]}),
    ],
)
def test_every_layout_gives_the_same_feature(tmp_path, known, write, arrays):
    annotated(tmp_path / "s", known)
    for _ in range(2):
        summary = import_features(tmp_path / "s", write(tmp_path / f"in{_}", arrays), "x")
    assert contents(tmp_path / "s") == {"video7": STACK[0].tolist(), "video8": STACK[1].tolist()}
    assert (summary.imported, summary.unmatched, summary.missing) == (2, [], [])
    stored = open_store(tmp_path / "s")["x"].provenance
    assert (stored.kind, stored.type) == ("imported", "vectors")


def test_video_features_times_are_kept(tmp_path):
    arrays = {"a_b_timm": STACK[0], "a_b_fps": np.array(25.0), "a_b_timestamps_ms": np.array([0, 40, 80])}
    import_features(tmp_path / "s", folder(tmp_path / "in", arrays), "x")
    assert open_store(tmp_path / "s")["x"]["a_b"]["times"].tolist() == [0, 0.04, 0.08]


def test_a_suffix_is_dropped_only_when_it_is_not_part_of_the_ids(tmp_path):
    files = folder(tmp_path / "in", {"a_10": STACK[0], "b_10": STACK[1]})
    for name, known in {"whole": ["a_10", "b_10"], "cut": ["a", "b"]}.items():
        annotated(tmp_path / name, known)
        import_features(tmp_path / name, files, "x")
        assert list(contents(tmp_path / name)) == known


def test_split_files_of_pooled_vectors_go_through_an_id_map(tmp_path):
    annotated(tmp_path / "s", ["dog_1_5", "cat_2_6", "cow_0_9"])
    (tmp_path / "map.txt").write_text("dog_1_5 vid1\ncat_2_6 vid2\n")
    files = [hdf5(tmp_path / "train.h5", {"1": [1.0, 2]}), hdf5(tmp_path / "test.h5", {"2": [3.0, 4], "9": [5.0, 6]})]
    summary = import_features(tmp_path / "s", files, "x", id_map=tmp_path / "map.txt")
    assert contents(tmp_path / "s") == {"dog_1_5": [[1, 2]], "cat_2_6": [[3, 4]], "video9": [[5, 6]]}
    assert (summary.unmatched, summary.missing) == (["9"], ["cow_0_9"])
    with pytest.raises(ReelcacheError, match="already holds other values"):
        import_features(tmp_path / "s", files[0], "x", id_map=tmp_path / "map.txt")


def test_shards_are_open_one_at_a_time(tmp_path):
    files, descriptors = [tmp_path / f"{number}.npz" for number in range(30)], []
    for number, file in enumerate(files):
        np.savez(file, feats=STACK + number, ids=[f"a{number}", f"b{number}"])
    before = len(os.listdir("/dev/fd"))
    import_features(tmp_path / "s", files, "x", progress=lambda *_: descriptors.append(len(os.listdir("/dev/fd"))))
    assert max(descriptors) < before + 10
    assert contents(tmp_path / "s")["b17"] == (STACK[1] + 17).tolist()


def test_a_later_import_adds_items_when_asked_to_and_changes_none(tmp_path):
    def import_more(arrays, **options):
        return import_features(tmp_path / "s", hdf5(tmp_path / "in.h5", arrays), "x", **options)

    annotated(tmp_path / "s", ["a", "b", "c"])
    import_more({"a": STACK[0]})
    fingerprint = open_store(tmp_path / "s")["x"].provenance.fingerprint
    with pytest.raises(ReelcacheError, match="Give --add"):
        import_more({"b": STACK[1]})
    for arrays, why in [
        ({"a": STACK[1], "b": STACK[1]}, "for 'a'"),
        ({"b": STACK[1, :, :2]}, r"shape \(2,\)"),
        ({"b": STACK[1].astype("f8")}, "float64"),
    ]:
        with pytest.raises(ReelcacheError, match=why):
            import_more(arrays, add=True)
    for _ in range(2):
        summary = import_more({"b": STACK[1].astype("f2")}, add=True)
        assert (summary.imported, summary.missing) == (2, ["c"])
    assert contents(tmp_path / "s") == {"a": STACK[0].tolist(), "b": STACK[1].tolist()}
    assert open_store(tmp_path / "s")["x"].provenance.fingerprint == fingerprint


def test_a_stack_takes_its_ids_from_a_file(tmp_path):
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbfb\r\na\r\n\r\n")
    file = hdf5(tmp_path / "in.h5", {"vfeats": STACK, "sfeats": STACK * 0})
    import_features(tmp_path / "s", file, "x", ids=tmp_path / "ids.txt", dataset="vfeats")
    assert contents(tmp_path / "s") == {"b": STACK[0].tolist(), "a": STACK[1].tolist()}


def test_unusable_arrays_are_recorded_by_name(tmp_path):
    files = folder(tmp_path / "in", {"a": STACK[0], "nan": STACK[0] * np.nan, "none": np.zeros(0)})
    assert list(import_features(tmp_path / "s", files, "x").failures) == ["nan"]
    records = open_store(tmp_path / "s")["x"].records
    assert {id: record.status for id, record in records.items()} == {"a": "ok", "nan": "failed", "none": "absent"}


@pytest.mark.parametrize(
    ("write", "arrays", "message"),
    [
        (folder, {}, "holds no files"),
        (folder, {"a": STACK[0], "b": STACK[0].T}, "rows of shape"),
        (folder, {"a": np.array([{}])}, "not a whole .npy file of numbers"),
        (folder, {"a_rgb": STACK[0], "a_flow": STACK[1]}, "--suffix"),
        (hdf5, {"feats": STACK}, "--ids"),
        (hdf5, {"vfeats": STACK, "sfeats": STACK}, "--dataset"),
        (hdf5, {"feats": STACK, "ids": [1]}, "2 rows, but there are 1 ids"),
        (hdf5, {"7": STACK[0], "video7": STACK[1]}, "both the item 'video7'"),
        (hdf5, {"a": "text"}, "not an array of numbers"),
        (lambda path, _: (path.write_text("text"), path)[1], {}, "whole HDF5 file"),
    ],
)
def test_bad_files_are_refused_before_anything_is_written(tmp_path, write, arrays, message):
    with pytest.raises(ReelcacheError, match=message):
        import_features(tmp_path / "s", write(tmp_path / "in", arrays), "x")
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("name", ["npy", "out.h5"])
def test_an_export_opens_in_plain_tools_and_imports_again(tmp_path, name):
    add(fill(tmp_path / "s", "zarr"), "r18", [4], ["7"])
    out = tmp_path / name
    assert export_features(tmp_path / "s", "r18", out).skipped == ["broken", "silent"]
    expected = {id: item("r18", number)["values"].tolist() for number, id in enumerate([*IDS, "7"])}
    if name == "npy":
        assert {id: np.load(out / f"{id}.npy").tolist() for id in expected} == expected
    else:
        with h5py.File(out) as file:
            assert {id: file[id][:].tolist() for id in expected} == expected
    import_features(tmp_path / "again", out, "x")
    assert contents(tmp_path / "again") == expected
    with pytest.raises(ReelcacheError, match="already exists"):
        export_features(tmp_path / "s", "r18", out)


def test_a_stacked_export_is_in_the_order_of_its_numbers(tmp_path):
    add(create_store(tmp_path / "s"), "r18", [0, 3, 6], ["dog", "cat", "video5"])
    (tmp_path / "map.txt").write_text("dog vid2\ncat vid10\n")
    options = {"layout": "stacked", "id_map": tmp_path / "map.txt", "bare_numbers": True}
    assert export_features(tmp_path / "s", "r18", tmp_path / "out.h5", **options).unmatched == ["video5"]
    with h5py.File(tmp_path / "out.h5") as file:
        assert list(file["ids"].asstr()) == ["2", "5", "10"]
        assert np.array_equal(file["feats"], [item("r18", number)["values"] for number in (0, 6, 3)])


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("../up", {}, "cannot name a file"),
        ("long", {"layout": "stacked"}, "frames=N"),
        ("vid0", {"bare_numbers": True}, "both be written as '0'"),
        ("a", {"field": "value"}, "Did you mean 'values'"),
    ],
)
def test_a_refused_export_leaves_nothing(tmp_path, id, options, message):
    with add(create_store(tmp_path / "s"), "r18", [0]).writer() as writer:
        writer.declare("r18", recipe())
        writer.add("r18", id, item("r18", 1), source(1))
    with pytest.raises(ReelcacheError, match=message):
        export_features(tmp_path / "s", "r18", tmp_path / "out", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["s"]


def save(path, arrays):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    else:
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        (torch.save if path.suffix == ".pt" else save_file)(tensors, path)
    return path


@pytest.mark.parametrize("kind", [".npz", ".pt", ".safetensors"])
@pytest.mark.parametrize("form", ["folder", "files", "keys", "stack"])
def test_other_array_formats_give_the_same_feature(tmp_path, kind, form):
    each = {"video7": STACK[0], "video8": STACK[1]}
    if form in ("folder", "files"):
        paths = [save(tmp_path / "in" / (id + kind), {"features": each[id], "times": [0, 1, 3]}) for id in each]
    else:
        paths = [save(tmp_path / f"all{kind}", each if form == "keys" else {"x": STACK, "ids": [7, 8]})]
    import_features(tmp_path / "s", tmp_path / "in" if form == "folder" else paths, "x")
    assert contents(tmp_path / "s") == {id: array.tolist() for id, array in each.items()}
    if form == "folder":
        assert open_store(tmp_path / "s")["x"]["video8"]["times"].tolist() == [0, 1, 3]


def test_a_bare_tensor_in_bfloat16_keeps_its_values(tmp_path):
    torch.save(torch.tensor(STACK[1], dtype=torch.bfloat16, requires_grad=True), tmp_path / "a.pt")
    import_features(tmp_path / "s", tmp_path / "a.pt", "x")
    assert contents(tmp_path / "s") == {"a": STACK[1].tolist()}


def test_a_file_of_one_video_may_name_it(tmp_path):
    torch.save({"id": "a", "fps": 2.0, "features": torch.tensor(STACK[1])}, tmp_path / "a.pt")
    import_features(tmp_path / "s", tmp_path / "a.pt", "x")
    assert contents(tmp_path / "s") == {"a": STACK[1].tolist()}


def test_one_of_several_arrays_in_each_file_must_be_chosen(tmp_path):
    save(tmp_path / "in" / "a.npz", {"rgb": STACK[0], "flow": STACK[1]})
    with pytest.raises(ReelcacheError, match=r"'rgb', 'flow'.*--dataset"):
        import_features(tmp_path / "s", tmp_path / "in", "x")
    import_features(tmp_path / "s", tmp_path / "in", "x", dataset="flow")
    assert contents(tmp_path / "s") == {"a": STACK[1].tolist()}


@pytest.mark.parametrize("kind", [".pkl", ".pt", ".npz", ".safetensors"])
def test_nothing_is_unpickled_and_a_cut_file_is_named(tmp_path, kind):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    path = tmp_path / f"a{kind}"
    if kind == ".npz":
        np.savez(path, a=np.array([Touch()]))
    else:
        path.write_bytes(pickle.dumps({"a": Touch()}, 2))
    with pytest.raises(ReelcacheError, match="not a whole" if kind == ".safetensors" else r"numpy\.savez"):
        import_features(tmp_path / "s", path, "x")
    path.write_bytes(save(path, {"a": STACK[0]}).read_bytes()[:-30])
    with pytest.raises(ReelcacheError, match=path.name):
        import_features(tmp_path / "s", path, "x")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("keys", "ids", "shift"),
    [
        (["0", "1", "2"], ["vid1", "vid2", "vid3"], 1),
        (["0", "1", "2"], [f"vid{number}" for number in range(1, 9)], 1),
        (["clip_08", "clip_09", "clip_10"], ["clip_07", "clip_08", "clip_09"], -1),
    ],
)
def test_keys_that_are_off_by_one_are_refused_until_the_user_decides(tmp_path, keys, ids, shift):
    annotated(tmp_path / "s", ids)
    file = hdf5(tmp_path / "in.h5", {key: [float(row)] for row, key in enumerate(keys)})
    with pytest.raises(ReelcacheError, match=f"shifted by one.*--shift {shift}.*--shift 0"):
        import_features(tmp_path / "s", file, "x")
    import_features(tmp_path / "s", file, "x", shift=shift)
    assert contents(tmp_path / "s") == {ids[row]: [[row]] for row in range(3)}
    assert len(import_features(tmp_path / "s", file, "y", shift=0).unmatched) == 1


def test_a_shift_is_seen_through_an_id_map_and_by_a_later_annotate(tmp_path):
    file = hdf5(tmp_path / "in.h5", {"0": [0.0], "1": [1.0]})
    (tmp_path / "map.txt").write_text("dog vid1\ncat vid2")
    annotated(tmp_path / "s", ["dog", "cat"])
    with pytest.raises(ReelcacheError, match="--shift 1"):
        import_features(tmp_path / "s", file, "x", id_map=tmp_path / "map.txt")
    import_features(tmp_path / "bare", file, "x")
    (tmp_path / "c.csv").write_text("id,caption\nvideo1,a dog\nvideo2,a cat")
    with pytest.raises(ReelcacheError, match="shifted by one"):
        annotate(tmp_path / "bare", [tmp_path / "c.csv"])


@pytest.mark.parametrize("name", ["npy", "out.h5"])
def test_a_split_is_exported_with_captions_that_annotate_again(tmp_path, name):
    notes = {
        "a": Annotation(('=1+1 "é"', "all"), "val", "dog", spans=((0.5, 2.0), None)),
        "b": Annotation(("other",), "train"),
        "c": Annotation((), "val", "cat"),
    }
    with add(create_store(tmp_path / "s"), "r18", [0, 1, 2], list(notes)).writer() as writer:
        for id, note in notes.items():
            writer.annotate(id, note)
    done = export_features(tmp_path / "s", "r18", tmp_path / name, splits=["validation"], captions=True)
    annotate(tmp_path / "again", [done.captions])
    import_features(tmp_path / "again", tmp_path / name, "x")
    assert open_store(tmp_path / "again").annotations() == {id: notes[id] for id in "ac"}
    assert list(contents(tmp_path / "again")) == ["a", "c"] and not done.skipped
