import json
import subprocess
import tracemalloc

import numpy as np
import pytest
from commands import reelcache_command
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reelcache import export_keyframes, import_scene_graphs
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import create_store, open_store
from reelcache.errors import ReelcacheError
from reelcache.extract.exchange.keyframe_names import Keyframe
from reelcache.extract.planning.identify import identify
from reelcache.extract.planning.sources import find_items

TIMES = [0.2, 1.4, 1.4]
# A 4:3 image is seen at 800x600. By predicate alone, the order is as listed; by all three scores it is reversed.
ENTRY = {
    "bbox": [[0, 0, 400, 300], [80, 60, 799, 600], [200, 150, 600, 450]],
    "bbox_labels": [1, 2, 3],
    "bbox_scores": [1, 0.5, 0.125],
    "rel_pairs": [[2, 0], [0, 1]],
    "rel_labels": [2, 1],
    "rel_scores": [0.75, 0.5],
    "rel_all_scores": [[0.25, 0, 0.75], [0.5, 0.5, 0]],
}
LABELS = {"objects": ["__background__", "man", "horse", "hat"], "predicates": ["__background__", "riding", "on"]}


@pytest.fixture
def store(tmp_path):
    with create_store(tmp_path / "store").writer() as writer:
        for item_id in ("a", "b"):
            writer.annotate(item_id, Annotation(split="train"))
    return tmp_path / "store"


def detect(folder, files, entries=None):
    """Write what the detector would for these images."""
    index = {"idx_to_files": files, "ind_to_classes": LABELS["objects"], "ind_to_predicates": LABELS["predicates"]}
    (folder / "custom_data_info.json").write_text(json.dumps(index))
    (folder / "custom_prediction.json").write_text(json.dumps(dict(enumerate(entries or [ENTRY] * len(files)))))
    return folder / "custom_prediction.json"


def name(item_id, number=1, count=1):
    return "/data/keyframes/" + Keyframe(item_id, number, count, number / 5, 320, 240).file_name


@pytest.fixture
def videos(tmp_path, store):
    """Two clips in which frame n, at 5 fps, has the grey level 20 n, and a stored feature of them."""
    (tmp_path / "videos/sub").mkdir(parents=True)
    frames = np.repeat(np.arange(0, 200, 20, dtype=np.uint8), 64 * 48).tobytes()
    for file in ("sub/é 1.mkv", "two.mkv"):
        command = "ffmpeg -v error -f rawvideo -pix_fmt gray -s 64x48 -r 5 -i - -c:v ffv1 -pix_fmt yuv420p"
        subprocess.run([*command.split(), tmp_path / "videos" / file], input=frames, check=True)
    with open_store(store).writer() as writer:
        writer.declare("maps", Provenance(kind="test", type="maps", settings={}, identity={}))
        for item in find_items([tmp_path / "videos"]):
            writer.add("maps", item.id, {"times": np.array(TIMES)}, identify(item))
    return tmp_path / "videos"


def test_exported_keyframes_come_back_as_graphs_at_the_same_times(tmp_path, store, videos):
    exported = export_keyframes(store, "maps", tmp_path / "out", videos=[videos])
    files = sorted((tmp_path / "out").iterdir())
    assert (exported.items, exported.images, exported.failures) == (2, 6, {})
    assert [np.mean(Image.open(file)) for file in files] == pytest.approx([20, 140, 140] * 2, abs=3)

    detect(tmp_path, [str(file) for file in files[::-2] + files[::2]])
    assert import_scene_graphs(store, tmp_path, feature="graphs").items == 2
    graphs = open_store(store)["graphs"]
    assert (graphs.ids, graphs.provenance.labels, graphs.provenance.type) == (["sub/é 1", "two"], LABELS, "scene_graph")
    item = graphs["sub/é 1"]
    assert item["times"].tolist() == TIMES
    assert item["triplets"][:4].tolist() == [[0, 1, 1], [2, 2, 0], [3, 1, 4], [5, 2, 3]]
    assert item["triplet_scores"][:2].tolist() == [0.25, 0.09375]
    np.testing.assert_allclose(item["boxes"][:2], [[0, 0, 0.5, 0.5], [0.1, 0.1, 799 / 800, 1]])


def test_export_names_missing_and_changed_videos(tmp_path, store, videos):
    with (videos / "two.mkv").open("ab") as video:
        video.write(b"\0")
    assert export_keyframes(store, "maps", tmp_path / "out", videos=[videos / "two.mkv"]).failures == {
        "sub/é 1": "it is not among the videos",
        "two": "two.mkv is not the file that the feature was extracted from",
    }


def test_export_refuses_a_folder_with_files(store, videos):
    with pytest.raises(ReelcacheError, match="is not empty"):
        export_keyframes(store, "maps", videos, videos=[videos])


@given(st.text(min_size=1), st.floats(0, 1e6))
def test_any_id_and_time_survive_a_file_name(item_id, seconds):
    keyframe = Keyframe(item_id, 3, 10, seconds, 320, 240)
    assert "/" not in keyframe.file_name and not keyframe.file_name.startswith(".")
    assert Keyframe.parse(keyframe.file_name) == keyframe


def test_best_triplets_keep_only_their_boxes_and_placeholders_go(tmp_path, store):
    lone = {key: values[:1] for key, values in ENTRY.items()} | {"rel_pairs": [[0, 0]]}
    path = detect(tmp_path, [name("a", 1, 2), name("a", 2, 2)], [lone, ENTRY])
    import_scene_graphs(store, path, feature="graphs", max_triplets=1)
    item = open_store(store)["graphs"]["a"]
    assert [item[key].tolist() for key in ("labels", "box_frames", "triplets")] == [[1, 2], [1, 1], [[0, 1, 1]]]


@pytest.mark.parametrize(
    ("files", "entries", "reason"),
    [
        ([name("b", 2, 2)], 3, "its 1 images are not its 2 frames"),
        ([name("b", 1, 2), name("b", 1, 2)], 4, "its 2 images are not its 2 frames"),
        ([name("b", 1, 2), name("b", 2, 2)], 3, "lacks some of its frames"),
    ],
)
def test_unknown_and_incomplete_items_are_reported(tmp_path, store, files, entries, reason):
    path = detect(tmp_path, [name("a"), name("zebra"), *files], [ENTRY] * entries)
    summary = import_scene_graphs(store, path, feature="graphs")
    assert (summary.items, summary.unmatched, open_store(store)["graphs"].ids) == (1, ["zebra"], ["a"])
    assert reason in summary.failures["b"]


def test_still_named_by_its_id_is_opened_for_its_size(tmp_path, store):
    path = detect(tmp_path, ["D:\\photos\\a.jpg"])
    with pytest.raises(ReelcacheError, match="--images"):
        import_scene_graphs(store, path, feature="graphs")
    Image.new("RGB", (100, 50)).save(tmp_path / "a.jpg")
    import_scene_graphs(store, path, feature="graphs", images=tmp_path, long_side=1200)
    np.testing.assert_allclose(open_store(store)["graphs"]["a"]["boxes"][0], [0, 0, 1 / 3, 0.5])


@pytest.mark.parametrize(
    ("file", "entries", "message"),
    [
        ("frame_1.jpg", [ENTRY], "No image in .* the first is 'frame_1.jpg'"),
        (name("a"), [ENTRY | {"bbox": [[0, 0, 1066, 800]] * 3}], "outside the 800x600 image"),
        (name("a"), [ENTRY | {"rel_pairs": [[3, 0], [0, 1]]}], "rel_pairs must be from 0 to 2"),
        (name("a"), [ENTRY | {"bbox_scores": [1]}], "differ in length"),
        (name("a"), [{}], "entry 0 .* has no 'bbox'"),
    ],
)
def test_bad_output_is_explained_and_claims_no_name(tmp_path, store, file, entries, message):
    with pytest.raises(ReelcacheError, match=message):
        import_scene_graphs(store, detect(tmp_path, [file], entries), feature="graphs")
    assert open_store(store).features == []


def test_files_of_different_runs_are_refused(tmp_path, store):
    with pytest.raises(ReelcacheError, match="same run"):
        import_scene_graphs(store, detect(tmp_path, [name("a")], [ENTRY] * 2), feature="graphs")


def test_truncated_file_keeps_the_items_before_the_cut(tmp_path, store):
    path = detect(tmp_path, [name("a"), name("b")])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ReelcacheError, match="cut short"):
        import_scene_graphs(store, path, feature="graphs")
    assert open_store(store)["graphs"].ids == ["a"]


def test_file_is_never_held_whole(tmp_path, store):
    entry = ENTRY | {"rel_all_scores": [[1 / 51] * 51] * 100}
    path = detect(tmp_path, [name("a", number, 100) for number in range(1, 101)], [entry] * 100)
    tracemalloc.start()
    summary = import_scene_graphs(store, path, feature="graphs")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.triplets == 200
    assert peak < path.stat().st_size / 4


def test_the_commands_export_keyframes_and_import_their_graphs(tmp_path, store, videos):
    reelcache_command("export", store, "--feature", "maps", "--out", tmp_path / "out", "--videos", videos)
    predictions = detect(tmp_path, [str(file) for file in (tmp_path / "out").iterdir()])
    refused = reelcache_command("import", store, predictions, "--feature", "graphs", "--suffix", "_x", status=2)
    assert "--suffix cannot be used when importing scene graphs" in refused.stderr
    reelcache_command("import", store, predictions, "--feature", "graphs", "--set", "max_triplets=1")
    assert open_store(store)["graphs"]["two"]["triplet_scores"].tolist() == [0.25] * 3
