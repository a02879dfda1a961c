"""``extract_features`` from files to store: what it stores, what it skips, and what a bad file costs."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from clips import read_one, tone, write_clip
from commands import ENVIRONMENT, reelcache_command, start_command, wait_until
from own_extractors import CRASHES, HANGS, RAISES

from reelcache import (
    Frames,
    ReelcacheError,
    compact_store,
    describe_store,
    extract_features,
    list_kinds,
    open_store,
    pack_stores,
    verify_store,
)
from reelcache.errors import UsageError

NUMBERS, BRIGHTNESS = "n=own_extractors:Numbers", "b=own_extractors:Brightness"


@pytest.fixture
def videos(tmp_path):
    (tmp_path / "videos" / "sub").mkdir(parents=True)
    for name, first, count, size in (("a", 0, 25, (80, 48)), ("b", 100, 60, (160, 96)), ("sub/c", 200, 3, (80, 48))):
        write_clip(tmp_path / "videos" / f"{name}.mp4", range(first, first + count), size=size)
    return tmp_path / "videos"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def numbers(store, name="n"):
    feature = open_store(store)[name]
    return {item_id: feature[item_id]["values"][:, 0].tolist() for item_id in feature.ids}


EXPECTED = {"a": list(range(0, 25, 5)), "b": list(range(100, 160, 5)), "sub/c": [200]}


@pytest.mark.parametrize("format", ["hdf5", "zarr"])
def test_rows_return_to_their_own_items_from_batches_that_span_videos(videos, store, format, device):
    for copy in range(5):
        write_clip(videos / f"more{copy}.mp4", range(300 + copy, 330 + 9 * copy))
    summary = extract_features(videos, store, [NUMBERS, f"{BRIGHTNESS},fps=12"], format=format, device=device)
    assert numbers(store).items() >= EXPECTED.items()
    assert "set the pace" in summary.pace
    for item_id in numbers(store):
        frames, item = read_one(videos / f"{item_id}.mp4", Frames(fps=12)), open_store(store)["b"][item_id]
        np.testing.assert_allclose(item["values"][:, 0], frames.data.mean(axis=(1, 2, 3)), rtol=1e-5)
        np.testing.assert_array_equal(item["times"], frames.times)


def test_only_what_is_missing_is_done_again(videos, store, tmp_path):
    extract_features(videos, store, NUMBERS)
    assert extract_features(videos, store, NUMBERS).due == {"n": 0}
    moved = shutil.copytree(videos, tmp_path / "moved", copy_function=shutil.copy)
    (moved / "b.mp4").rename(moved / "renamed.mp4")
    assert extract_features(moved, store, NUMBERS).due == {"n": 0}
    assert numbers(store)["renamed"] == EXPECTED["b"]
    write_clip(videos / "a.mp4", range(50, 75))
    write_clip(videos / "new.mp4", [7])
    assert extract_features(videos, store, [NUMBERS, "slow=own_extractors:Numbers,fps=1"]).due == {"n": 2, "slow": 4}
    assert (numbers(store)["a"], numbers(store, "slow")["b"]) == (list(range(50, 75, 5)), [100, 125, 150])


def test_a_change_of_content_that_keeps_the_size_is_noticed(videos, store):
    extract_features(videos, store, NUMBERS)
    (videos / "a.mp4").write_bytes((videos / "a.mp4").read_bytes().replace(b"isom", b"mp42"))
    assert extract_features(videos, store, NUMBERS).due == {"n": 1}


def test_a_list_cuts_clips_and_a_new_cut_is_extracted_again(videos, store):
    for start, first in ((1, 125), (1.2, 130)):
        (videos / "list.csv").write_text(f"id,path,start,end\n007,b.mp4,{start},1.6\n")
        extract_features(videos / "list.csv", store, NUMBERS)
        assert numbers(store) == {"007": list(range(first, 140, 5))}


def test_the_same_name_with_other_settings_is_refused_with_the_difference(videos, store):
    extract_features(videos, store, NUMBERS)
    assert extract_features(videos, store, f"{NUMBERS},fps=5.0").due == {"n": 0}
    with pytest.raises(ReelcacheError, match=r"fps.*5 -> 2"):
        extract_features(videos, store, f"{NUMBERS},fps=2")


def test_a_dry_run_estimates_the_disk_and_writes_nothing(videos, store):
    summary = extract_features(videos, store, [NUMBERS, "mfcc"], dry_run=True)
    assert not store.exists()
    assert summary.due == {"n": 3, "mfcc": 3}
    extract_features(videos, store, NUMBERS)
    assert summary.estimated_bytes == {"n": pytest.approx(open_store(store)["n"].nbytes, rel=0.15), "mfcc": 0}


def test_shards_share_out_the_items(videos, store):
    assert [extract_features(videos, store, NUMBERS, shard=f"{index}/2").due["n"] for index in (0, 1)] == [2, 1]
    assert numbers(store) == EXPECTED


def test_a_file_that_breaks_crashes_or_hangs_the_reader_costs_that_file_alone(videos, store):
    for name, number in (("a-crash", CRASHES), ("a-hang", HANGS), ("a-raise", RAISES)):
        write_clip(videos / f"{name}.mp4", [number])
    (videos / "a-empty.mp4").touch()
    failures = extract_features(videos, store, NUMBERS, workers=1, stall_seconds=3).failures
    assert numbers(store) == EXPECTED
    for name, reason in {"a-crash": "crashed", "a-hang": "hung", "a-raise": "unlucky", "a-empty": "empty"}.items():
        assert reason in failures[name]["n"] == open_store(store)["n"].records[name].reason
    again = extract_features(videos, store, NUMBERS)
    assert (again.due, again.failures, again.not_retried) == ({"n": 0}, failures, 4)
    (videos / "a-hang.mp4").unlink()
    write_clip(videos / "a-empty.mp4", [9])
    assert extract_features(videos, store, NUMBERS).due == {"n": 1}
    assert extract_features(videos, store, NUMBERS, retry_failed=True).due == {"n": 2}


def test_a_file_that_has_gone_fails_but_keeps_its_stored_values(videos, store):
    (videos / "list.txt").write_text("a.mp4\n")
    extract_features(videos / "list.txt", store, NUMBERS)
    (videos / "a.mp4").unlink()
    assert "No such file" in extract_features(videos / "list.txt", store, NUMBERS).failures["a"]["n"]
    assert numbers(store) == {"a": EXPECTED["a"]}


def test_values_that_are_not_finite_are_never_stored(videos, store):
    assert (
        "NaN or infinity" in extract_features(videos, store, f"{BRIGHTNESS},scale=0", device="cpu").failures["a"]["b"]
    )
    assert not open_store(store)["b"].ids


@pytest.mark.parametrize("format", ["hdf5", "zarr"])
def test_the_next_extraction_repairs_what_verify_found(videos, store, format):
    extract_features(videos, store, NUMBERS, format=format)
    stored = np.float32(EXPECTED["b"]).tobytes()
    (file,) = [path for path in store.rglob("*") if path.is_file() and stored in path.read_bytes()]
    file.chmod(0o644)
    file.write_bytes(file.read_bytes().replace(stored, bytes(len(stored))))
    assert "b" in [damage.id for damage in verify_store(store).damaged]
    assert extract_features(videos, store, NUMBERS).due["n"] >= 1
    assert numbers(store) == EXPECTED


def test_a_derived_feature_follows_its_input(videos, store):
    specs = ["twice=own_extractors:Doubled", NUMBERS]
    extract_features(videos, store, specs)
    write_clip(videos / "a.mp4", [21])
    (videos / "b.mp4").write_bytes(b"no longer a video")
    assert extract_features(videos, store, specs).due == {"n": 2, "twice": 2}
    assert numbers(store, "twice") == {"a": [42], "sub/c": [400]}


def test_an_extractor_defined_in_a_script_with_no_main_guard_works(videos, store, tmp_path):
    (tmp_path / "script.py").write_text(
        "import reelcache\n"
        "class Width(reelcache.Extractor):\n"
        "    def input(self): return reelcache.Frames(frames=1)\n"
        "    def prepare(self, frames): return {'values': [[frames.shape[2]]]}\n"
        f"reelcache.extract_features({str(videos)!r}, {str(store)!r}, 'n=__main__:Width')\n"
    )
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True, env=ENVIRONMENT)
    assert numbers(store) == {"a": [80], "b": [160], "sub/c": [80]}


def test_an_installed_package_adds_a_kind_through_its_entry_point(videos, store, tmp_path, monkeypatch):
    (info := tmp_path / "site" / "plug-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[reelcache.extractors]\nn = own_extractors:Numbers\n")
    monkeypatch.syspath_prepend(info.parent)
    extract_features(videos, store, "n")
    assert numbers(store) == EXPECTED
    kinds = {kind.name: kind for kind in list_kinds()}
    assert kinds["n"].options["fps"] == kinds["irv2"].options["fps"] == 5
    assert kinds["eco"].weights.startswith("not present")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "irv3"}, "Did you mean 'irv2'"),
        ({"features": "irv2,fsp=2"}, "Did you mean 'fps'"),
        ({"features": "irv2,fps=2,frames=3"}, "exactly one of"),
        ({"features": "irv2,fps=nan"}, "fps=nan is not valid"),
        ({"features": "irv2,fps"}, "KEY=VALUE"),
        ({"features": "timm:resnet18.a1_in1"}, "Did you mean 'resnet18.a1_in1k'"),
        ({"features": ["irv2", "irv2,fps=1"]}, "Two features are named"),
        ({"features": "pathlib:Path"}, "not an extractor"),
        ({"features": "../up=mfcc"}, "name"),
        ({"preset": "cmg-msrvt"}, "Did you mean 'cmg-msrvtt'"),
        ({"preset": "rescap", "weights": {"resnet5": "random"}}, "Did you mean 'resnet50'"),
        ({"features": "mfcc", "shard": "2/2"}, "from 0 to N - 1"),
        ({"features": "mfcc", "device": "gpu"}, "Unknown device"),
    ],
)
def test_wrong_usage_names_the_way_out_and_makes_no_store(videos, store, options, message):
    with pytest.raises(UsageError, match=message):
        extract_features(videos, store, **options)
    assert not store.exists()


def test_missing_weights_are_all_reported_before_any_decoding(videos, store):
    with pytest.raises(ReelcacheError, match=r"(?s)eco needs weights.*http.*licence.*--weights eco=PATH.*reltr needs"):
        extract_features(videos, store, preset="cmg-msvd", weights={"resnext": "random", "resnet101": "random"})
    assert not store.exists()


def test_the_command_names_a_bad_video_and_exits_with_1(videos, store):
    (videos / "bad [red].mp4").write_text("not a video")
    done = reelcache_command("extract", videos, "--store", store, "--feature", NUMBERS, status=1)
    assert "failed: bad [red] (n): " in done.stderr
    assert "extracting: 4/4" in done.stderr
    assert numbers(store) == EXPECTED
    reelcache_command("extract", videos, "--store", store, "--feature", "unheard", status=2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_publishes_what_is_finished_and_leaves_no_process(videos, store, number):
    write_clip(videos / "z-hang.mp4", [HANGS])
    process = start_command("extract", videos, "--store", store, "--feature", NUMBERS, "--workers", 1)
    hanging = str(videos / "z-hang.mp4")

    def children():
        return psutil.Process(process.pid).children()

    wait_until(lambda: any(file.path == hanging for child in children() for file in child.open_files()))
    readers = children()
    for pid in [process.pid, *(reader.pid for reader in readers)]:
        os.kill(pid, number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert numbers(store) == EXPECTED
    assert "z-hang" not in open_store(store)["n"].records
    assert not any(reader.is_running() for reader in readers)


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("import av; av.open = lambda: None", "TypeError: .*unexpected keyword"),
        ("import sys; sys.modules['soxr'] = None", "ModuleNotFoundError: .*soxr"),
        ("import av, os; av.open = lambda *_, **__: os.kill(os.getpid(), 4)", "built for another processor"),
    ],
)
def test_a_broken_installation_stops_the_run_and_blames_no_file(tmp_path, store, monkeypatch, sabotage, cause):
    video = write_clip(tmp_path / "a.mp4", sound=tone(2, sample_rate=8000), sample_rate=8000)
    (tmp_path / "sitecustomize.py").write_text(sabotage)
    with monkeypatch.context() as broken, pytest.raises(ReelcacheError, match=f"not of that file: .*{cause}"):
        broken.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
        extract_features(video, store, "mfcc")
    assert not open_store(store)["mfcc"].records
    assert not extract_features(video, store, "mfcc").failures


def test_a_bug_in_a_built_in_extractor_stops_the_run(tmp_path, store, monkeypatch):
    monkeypatch.setattr("reelcache.extract.kinds.mfcc._dct_basis", None)
    with pytest.raises(ReelcacheError, match=r"TypeError: .* \(mfcc.py, line"):
        extract_features(write_clip(tmp_path / "a.mp4", sound=tone(2)), store, "mfcc")
    assert not open_store(store)["mfcc"].records


@pytest.mark.parametrize("upgraded", ["reelcache.extract.faults.VERSION", "av.__version__"])
def test_a_failure_is_tried_again_once_after_an_upgrade(videos, store, monkeypatch, upgraded):
    (videos / "bad.mp4").write_text("not a video")
    extract_features(videos, store, NUMBERS)
    monkeypatch.setattr(upgraded, "99.0")
    assert [extract_features(videos, store, NUMBERS).due["n"] for _ in range(2)] == [1, 0]
    assert "Tried with" not in str(describe_store(store))


def test_a_failure_that_the_first_release_recorded_is_tried_again(videos, store):
    extract_features(videos, store, NUMBERS)
    feature = (opened := open_store(store))["n"]
    with opened.writer() as writer:
        writer.declare("n", feature.provenance)
        writer.fail("n", "a", feature.records["a"].source, "cannot be read: open() got an unexpected keyword argument")
    assert not extract_features(videos, store, NUMBERS).failures
    assert numbers(store) == EXPECTED


@pytest.mark.gpu
def test_the_store_names_every_device_and_precision_that_made_its_items(videos, store, tmp_path):
    extract_features(videos / "a.mp4", store, "t=own_extractors:Tinted", device="cuda")
    assert open_store(store)["t"].provenance.notes["precision"] == "float16"
    extract_features(videos, store, "t=own_extractors:Tinted", device="cpu")
    compact_store(store)
    pack_stores([store], tmp_path / "packed.h5")
    for location in (store, tmp_path / "packed.h5"):
        notes = open_store(location)["t"].provenance.notes
        assert (notes["precision"], len(notes["device"].split(", "))) == ("float16, float32", 2)


def test_float32_is_never_tf32_whatever_the_caller_chose(videos, store, callers_precision, device):
    extract_features(videos / "a.mp4", store, "n=own_extractors:UsesTf32", device=device)
    assert numbers(store) == {"a": [0] * 5}
