"""What is imported is read whole, or refused."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from commands import reelcache_in_process

from reelcache import ReelcacheError, export_features, import_features, open_store
from reelcache.cache_schema.exchange import array_files

ROWS, TIMES, IDS = np.ones((3, 2), "f4"), np.arange(3.0), list("abcd")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def refused(path, message, **options):
    with pytest.raises(ReelcacheError, match=message):
        import_features("s", path, "x", **options)
    assert not Path("s").exists()


@pytest.mark.parametrize("layout", [{}, {"chunks": (1, 3, 2)}, {"chunks": (3, 2, 1)}, {"fillvalue": -1}])
def test_the_rows_that_a_dead_writer_left_are_not_taken_for_values(layout):
    with h5py.File("half.h5", "w") as file:
        file.create_dataset("feats", (4, 3, 2), "f4", **layout)[:2] = 1
        file.create_dataset("times", (4, 3), "f4")[:2] = TIMES
        file["ids"] = IDS
    refused("half.h5", r"2 of the 4 arrays \('c', 'd'\) were never written.*--zeros absent")
    reelcache_in_process("import", "s", "half.h5", "--feature", "x", "--zeros", "absent")
    assert [open_store("s")["x"].records[id].status for id in IDS] == ["ok", "ok", "absent", "absent"]
    assert import_features("s", "half.h5", "kept", zeros="keep", times="none").imported == 4
    export_features("s", "kept", "ours.h5", layout="stacked")
    assert import_features("again", "ours.h5", "x").imported == 4


def test_a_whole_shard_of_zeros_is_believed_only_if_saved_at_once_beside_values():
    ones = np.stack([ROWS, ROWS])
    np.savez("full.npz", feats=ones, ids=IDS[:2])
    np.savez("zeros.npz", feats=0 * ones, ids=IDS[2:])
    np.savez("half.npz", feats=[ROWS, 0 * ROWS], ids=IDS[2:])
    with h5py.File("made.h5", "w") as file:
        file["feats"], file["ids"] = 0 * ones, IDS[2:]
    np.lib.format.open_memmap("made.npy", "w+", "f4", ones.shape).flush()
    Path("ids.txt").write_text("c\nd\n")
    refused("zeros.npz", r"2 of the 2 arrays \('c', 'd'\)")
    refused(["full.npz", "half.npz"], r"1 of the 4 arrays \('d'\)")
    refused(["full.npz", "made.h5"], r"2 of the 4 arrays \('c', 'd'\)")
    refused("made.npy", r"2 of the 2 arrays \('c', 'd'\)", ids="ids.txt")
    assert import_features("s", ["full.npz", "zeros.npz"], "x").imported == 4
    np.testing.assert_array_equal(open_store("s")["x"]["d"]["values"], 0 * ROWS)
    assert import_features("s", ["full.npz", "zeros.npz"], "y", zeros="absent").imported == 2


class Code:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int16, torch.int8])
def test_pt_files_from_before_the_zip_format_are_read_without_running_their_code(dtype):
    stack = torch.arange(30).reshape(5, 2, 3).to(dtype)[1:].transpose(1, 2)
    torch.save({"feats": stack, "ids": IDS}, "old.pt", _use_new_zipfile_serialization=False)
    torch.save({"feats": Code()}, "code.pt", _use_new_zipfile_serialization=False)
    Path("cut.pt").write_bytes(Path("old.pt").read_bytes()[:-1])
    refused("code.pt", "holds more than tensors")
    refused("cut.pt", "cut.pt is damaged")
    assert not Path("ran").exists()
    import_features("s", "old.pt", "x")
    for id, rows in zip(IDS, stack, strict=True):
        np.testing.assert_array_equal(open_store("s")["x"][id]["values"], rows.numpy(), strict=True)


def test_nor_are_the_unwritten_parts_of_a_videos_own_array():
    with h5py.File("half.h5", "w") as file:
        file["silent"] = 0 * ROWS
        file.create_dataset("begun", (3, 2), "f4", chunks=(1, 2))[:1] = 1
        file.create_dataset("declared", (3, 2), "f4")
    refused("half.h5", r"2 of the 3 arrays \('begun', 'declared'\)")


@pytest.mark.parametrize("times", [None, [0, 1], [0, 2, 1], [-1, 0, 1], [0, np.nan, 2], [0, 0, 0], list("abc")])
@pytest.mark.parametrize("beside", [False, True])
def test_bad_times_are_neither_dropped_nor_accepted(times, beside):
    for id, own in (("a", TIMES), ("b", times)):
        if beside:
            np.save(f"in/{id}_clip.npy", ROWS)
            if own is not None:
                np.save(f"in/{id}_timestamps_ms.npy", own)
        else:
            np.savez(f"in/{id}.npz", values=ROWS, **({} if own is None else {"times": own}))
    refused("in", r"('b'|in/b).*--times none")
    assert import_features("s", "in", "x", times="none").imported == 2
    assert list(open_store("s")["x"].fields) == ["values"]


@pytest.mark.parametrize(
    ("name", "times"), [("times", TIMES), ("times", [TIMES] * 4), ("timestamps_ms", 1000 * TIMES), ("pts", TIMES)]
)
def test_a_stacks_times_are_kept(name, times):
    np.savez("stack.npz", feats=[ROWS] * 4, ids=IDS, **{name: times})
    if name == "pts":
        refused("stack.npz", "add --times pts")
    import_features("s", "stack.npz", "x", times="pts" if name == "pts" else None)
    assert open_store("s")["x"]["d"]["times"].tolist() == TIMES.tolist()


def test_times_that_an_unknown_suffix_parts_from_their_arrays_are_not_dropped():
    np.save("in/a_own.npy", ROWS)
    np.save("in/a_timestamps_ms.npy", 1000 * TIMES)
    refused("in", "--suffix")
    import_features("s", "in", "x", suffix="_own")
    assert open_store("s")["x"]["a"]["times"].tolist() == TIMES.tolist()


def test_every_file_of_a_folder_is_read_or_named():
    np.save("in/a.npy", ROWS)
    np.savez("in/b.npz", ROWS)
    Path("elsewhere").mkdir()
    with h5py.File("elsewhere/c.h5", "w") as file:
        file["feats"] = ROWS
    Path("in/linked").symlink_to("../elsewhere")
    Path("in/loop").symlink_to(".")
    Path("in/d.mat").write_bytes(b"MATLAB")
    Path("in/e.pkl").write_bytes(b"")
    refused("in", "is a pickle")
    Path("in/e.pkl").unlink()
    assert "passed over: in/d.mat" in reelcache_in_process("import", "s", "in", "--feature", "x").stderr
    assert open_store("s")["x"].ids == ["a", "b", "linked/c"]


def test_every_name_in_an_hdf5_file_is_read_or_refused():
    with h5py.File("linked.h5", "w") as file:
        file["a"] = ROWS
        file["time"], file["soft"] = file["a"], h5py.SoftLink("/a")
    assert import_features("ok", "linked.h5", "x").imported == 3
    with h5py.File("linked.h5", "a") as file:
        file["far"] = h5py.ExternalLink("other.h5", "a")
    refused("linked.h5", "keeps 'far' in another file")


@pytest.mark.parametrize("name", ["huge.h5", "huge.npz", "huge.pt"])
def test_a_small_file_cannot_declare_huge_arrays(name, monkeypatch):
    monkeypatch.setattr(array_files, "_ALWAYS_ALLOWED_BYTES", 1000)
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("a", (2_000_000, 1000), "f4", chunks=(1000, 1000))
    np.savez_compressed("huge.npz", a=np.zeros((1000, 1000), "f4"))
    torch.save({"a": torch.ones(1, dtype=torch.bfloat16).expand(2_000_000, 1000)}, "huge.pt")
    refused(name, "but declares arrays of")
