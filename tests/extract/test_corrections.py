"""The next extraction redoes the items that an earlier release stored wrongly, and no others."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from clips import ffmpeg, tone
from PIL import Image

from reelcache import extract_features, open_store
from reelcache.cache_schema.store import create_store
from reelcache.extract import corrections
from reelcache.extract.binding import bind_features, spec_of
from reelcache.extract.planning.identify import identify
from reelcache.extract.planning.sources import find_items
from reelcache.extract.registry import Spec
from reelcache.extract.trials import texture

PICTURES, SOUND = "v=own_extractors:Brightness", "a=own_sound:Peak"
FILM = "-f lavfi -i testsrc=s=32x32:r=5:d=3 -f lavfi -i sine=d=3:r=16000"
MARK = {"values": np.full((1, 1), -1, np.float32), "times": np.zeros(1)}


@pytest.fixture(autouse=True)
def media(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("media").mkdir()


def bound(spec):
    return bind_features([Spec.parse(spec) if isinstance(spec, str) else spec], reader="pyav", stored={})[0]


def store_as_released(name, provenance, arrays_of=lambda _: MARK, *, partial=False):
    with create_store("store").writer() as writer:
        writer.declare(name, provenance)
        for item in find_items(["media"]):
            source = identify(item)
            source = replace(source, hash=source.content_hash, revision=0)
            writer.add(name, item.id, arrays_of(item.id), source, partial)


def redone(name):
    feature = open_store("store")[name]
    return {item for item in feature.records if item not in feature or (feature[item]["values"] != -1).any()}


def test_only_misread_items_are_redone_and_their_files_are_looked_at_once(monkeypatch):
    for name, options in {
        "plain.mp4": "",
        "opaque.mov": "-c:v qtrle -pix_fmt argb",
        "hdr.mp4": "-color_trc smpte2084",
        "ycgco.mp4": "-colorspace ycgco",
        "clear.mov": "-vf format=rgba,colorchannelmixer=aa=0.5 -c:v qtrle",
        "late.mp4": "-vf select=gte(n\\,5) -vsync 0",
        "gap.mp4": "-af aselect='not(between(t,1,2))'",
        "phase.mp4": "-af pan=stereo|c0=c0|c1=-1*c0",
        "tail.mp4": "-af atrim=end=2.8",
    }.items():
        ffmpeg(f"{FILM} {options} media/{name}")
    for spec in (PICTURES, SOUND):
        store_as_released(spec[0], bound(spec).provenance)
    for name in ("plain", "hdr"):
        shutil.copy(f"media/{name}.mp4", f"media/copy_of_{name}.mp4")
    assert extract_features("media", "store", [PICTURES, SOUND], dry_run=True).due == {"v": 5, "a": 4}
    assert not extract_features("media", "store", [PICTURES, SOUND], device="cpu").failures
    assert redone("v") == {"hdr", "copy_of_hdr", "ycgco", "clear", "late"}
    assert redone("a") == {"late", "gap", "phase", "tail"}
    monkeypatch.delattr(corrections, "_TESTS")
    assert extract_features("media", "store", [PICTURES, SOUND]).due == {"v": 0, "a": 0}


def test_a_photo_of_which_a_tile_was_stored_is_redone(caplog):
    shutil.copy(Path(__file__).parent / "heic" / "tiled.heic", "media")
    store_as_released("v", bound(PICTURES).provenance)
    assert extract_features("media", "store", PICTURES, device="cpu").due == {"v": 1}
    assert "An earlier version read 1" in caplog.text and redone("v") == {"tiled"}
    assert extract_features("media", "store", PICTURES, device="cpu").due == {"v": 0}


def test_a_partial_item_waits_for_accept_partial():
    soundfile.write("media/a.wav", np.outer(tone(1), [1, -1]), 16_000)
    store_as_released("a", bound(SOUND).provenance, partial=True)
    assert extract_features("media", "store", SOUND).due == {"a": 0}
    assert extract_features("media", "store", SOUND, accept_partial=True).due == {"a": 1}


def test_a_feature_begun_with_the_wrong_crop_is_mended_under_its_fingerprint():
    pytest.importorskip("transformers")
    from tiny_encoders import save_tiny

    save_tiny("dinov2", Path("model"))
    spec = "f=hf:./model"
    now = bound(spec)
    side, kept = now.input.short_side, now.input.crop[1]
    widths = {(width - kept) % 4: width for width in range(side, side + 4)}
    for remainder, width in widths.items():
        Image.fromarray(texture(side, width)).save(f"media/{remainder}.png")
    extract_features("media", "fresh", spec, device="cpu")
    fresh = open_store("fresh")["f"]
    former_input = {key: value for key, value in now.provenance.media_input.items() if key != "floor_crop"}
    former = replace(now.provenance, identity=now.provenance.identity | {"input": former_input})
    store_as_released("f", former, lambda item: fresh[item] | {"values": np.full_like(fresh[item]["values"], -1)})

    extract_features("media", "store", spec, device="cpu")
    mended = open_store("store")["f"]
    assert redone("f") == {"3"} and mended.provenance.fingerprint == former.fingerprint
    np.testing.assert_allclose(mended["3"]["values"], fresh["3"]["values"], atol=1e-5)
    for_a_run = bound(spec_of("f", former, None))
    assert for_a_run.provenance.fingerprint == former.fingerprint and for_a_run.input == now.input


def test_a_transcript_is_redone_if_it_loops_or_spreads_a_phrase_over_a_long_time():
    pytest.importorskip("transformers")
    lines = {
        "speech": [("The train left the station in the morning.", 0, 3), ("It was raining.", 3, 5)],
        "loop": [("go, " * 100, 0, 20)],
        "lines": [("I am going to the shop.", at, at + 2) for at in range(0, 30, 2)],
        "phrase": [("Thanks for watching!", 0, 15)],
    }
    for name in lines:
        soundfile.write(f"media/{name}.wav", tone(0.1), 16_000)

    def arrays_of(item):
        text, starts, ends = zip(*lines[item], strict=True)
        return {"text": np.array(text), "times": np.array(starts, float), "end_times": np.array(ends, float)}

    spec = "transcript,model=openai/whisper-tiny"
    store_as_released("transcript", bound(spec).provenance, arrays_of)
    extract_features("media", "store", spec, device="cpu")
    assert open_store("store")["transcript"].ids == ["speech"]
