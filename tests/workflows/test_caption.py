import json
import shutil

import pytest
import safetensors.torch
import timm
from clips import tone, write_clip
from commands import reelcache_in_process
from shipped_sets import write_tar
from toy_store import SMALL

import reelcache
from reelcache import ReelcacheError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A CMG run on maps from a weights file, sound and concepts, whose store and localizer have since been deleted."""
    folder = tmp_path_factory.mktemp("caption")
    (folder / "videos").mkdir()
    rows = ["id,caption,split"]
    for number in range(12):
        pitch, animal = [(200, "cow"), (2000, "bird")][number % 2]
        write_clip(folder / "videos" / f"{number}.mp4", range(number, number + 10), sound=tone(0.4, pitch))
        rows.append(f"{number},a {animal} calls,{'train' if number < 8 else 'val' if number < 10 else 'test'}")
    (folder / "captions.csv").write_text("\n".join(rows))
    (folder / "classes.txt").write_text("cow\nbird\n")
    for name in ("mine", "other"):
        safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), folder / f"{name}.safetensors")
    store, maps = folder / "store", f"maps=timm:test_resnet,keyframes=2,output=maps,weights={folder}/mine.safetensors"
    reelcache.extract_features(folder / "videos", store, [maps, "mfcc"])
    reelcache.annotate(store, [folder / "captions.csv"])
    brief = {
        "mask_source": "attention",
        "hidden": 16,
        "attention_epochs": 1,
        "localizer_epochs": 1,
        "localizer_width": 8,
    }
    reelcache.train_concepts(store, folder / "concepts", classes=folder / "classes.txt", settings=brief)
    reelcache.extract_features([], store, "concepts,threshold=0.01", weights={"concepts": folder / "concepts"})
    settings = SMALL | {"epochs": 8, "frame_graph": False, "video_graph": False}
    reelcache.train_captioner(store, folder / "run", model="cmg", settings=settings)
    result = reelcache.evaluate_run(folder / "run", meteor=False, include_seen=True)  # The clips share most frames.
    assert result.captions == {"10": "a cow calls", "11": "a bird calls"}
    shutil.rmtree(store)
    shutil.rmtree(folder / "concepts")
    return folder


def test_new_files_get_the_captions_of_their_stored_twins_and_a_broken_one_fails_alone(folder, monkeypatch):
    (folder / "broken.mp4").write_bytes(b"not a video")
    files = ["videos/10.mp4", "broken.mp4", "./videos/11.mp4"]
    arguments = ["caption", "run", *files, "--weights", "maps=mine.safetensors", "--json"]
    monkeypatch.chdir(folder)
    done = reelcache_in_process(*arguments, status=1)
    assert json.loads(done.stdout) == {"videos/10.mp4": "a cow calls", "./videos/11.mp4": "a bird calls"}
    assert "failed: broken.mp4" in done.stderr


def test_files_in_a_stream_are_captioned_by_their_way_through_it(folder, monkeypatch):
    monkeypatch.chdir(folder)
    write_tar("set.tar.gz", {f"v/{name}": (folder / "videos" / name).read_bytes() for name in ("11.mp4", "10.mp4")})
    result = reelcache.caption_files("run", "set.tar.gz", out="set.csv", weights={"maps": "mine.safetensors"})
    assert result.captions == {"set.tar.gz/v/10.mp4": "a cow calls", "set.tar.gz/v/11.mp4": "a bird calls"}


def test_a_loaded_captioner_computes_maps_sound_and_concepts_too(folder, device):
    with reelcache.load_captioner(folder / "run", weights={"maps": folder / "mine.safetensors"}, device=device) as one:
        assert [one.caption(folder / f"videos/{number}.mp4") for number in (10, 11)] == ["a cow calls", "a bird calls"]
    with pytest.raises(ReelcacheError, match=r"fingerprint|the same weights"):
        reelcache.load_captioner(folder / "run", weights={"maps": folder / "other.safetensors"})


def test_a_run_without_its_store_captions_by_consensus(folder):
    options = {"weights": {"maps": folder / "mine.safetensors"}, "settings": {"candidates": 16}}
    found = reelcache.caption_files(folder / "run", folder / "videos/11.mp4", **options)
    assert list(found.captions.values()) == ["a bird calls"]


@pytest.mark.parametrize(
    ("weights", "message"),
    [(None, "Say where they are with --weights maps=PATH"), ("other.safetensors", "fingerprint|the same weights")],
)
def test_other_weights_than_the_runs_are_refused(folder, weights, message):
    with pytest.raises(ReelcacheError, match=message):
        reelcache.caption_files(folder / "run", folder / "videos/0.mp4", weights=weights and {"maps": folder / weights})


@pytest.mark.parametrize("format", ["hdf5", "zarr"])
def test_real_msvd_clips_go_through_the_main_job(real_data, tmp_path, format):
    msvd, store, run = real_data / "msvd", tmp_path / "store", tmp_path / "run"
    feature = "r18=timm:resnet18.a1_in1k,frames=2"
    reelcache_in_process("extract", msvd / "videos", "--store", store, "--feature", feature, "--format", format)
    reelcache_in_process("annotate", store, *msvd.glob("sents_*"), "--id-map", msvd / "youtube_mapping.txt")
    reelcache_in_process("train", store, "--model", "lstm", "--out", run, "--epochs", 5, "--set", "hidden=128")
    scores = json.loads(reelcache_in_process("evaluate", run, "--json", "--no-meteor").stdout)
    assert 0 < scores["items"] < scores["split_items"] == 670
    assert scores["Bleu_1"] > 0.3
    first = json.loads((run / "predictions-test.json").read_text())[0]
    clip = msvd / "videos" / f"{first['image_id']}.avi"
    assert json.loads(reelcache_in_process("caption", run, clip, "--json").stdout) == {str(clip): first["caption"]}


def test_features_that_stand_for_a_whole_video_are_named_when_it_is_cut_into_pieces(folder, caplog):
    video, weights = folder / "videos/10.mp4", {"maps": folder / "mine.safetensors"}
    result = reelcache.caption_files(folder / "run", video, every=0.2, weights=weights)
    assert [(cue.start, cue.end) for cue in result.cues] == [(0, 0.2), (0.2, 0.4)]
    assert "'mfcc' is too coarse for the spans: 2 of 2" in caplog.text
