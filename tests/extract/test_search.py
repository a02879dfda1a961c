"""Search by text, and what is said."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import torch
from clips import read_one, tone, write_clip
from typer.testing import CliRunner

from reelcache import Audio, Frames, ReelcacheError, StoreDataset, collate, extract_features, open_store, search_store
from reelcache.cli.main import app
from reelcache.extract.trials import texture

pytest.importorskip("transformers")

import tiny_encoders as tiny

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def searchable(tmp_path_factory):
    """A store of three videos, and transformers' cosine of each of their frames with the words "a dog"."""
    folder, cosines = tmp_path_factory.mktemp("search"), {}
    model, processor, tokenizer = tiny.save_tiny("clip", folder / "clip")
    (folder / "videos").mkdir()
    for number, name in enumerate("abc"):
        numbers = range(10 * number, 10 * number + 3 + number)
        path = write_clip(folder / "videos" / f"{name}.mp4", numbers, fps=2, draw=lambda n, w, h: texture(h, w, n))
        frames = tiny.of_image(model, processor, list(read_one(path, Frames(fps=2)).data), "joint")
        cosines[name] = torch.cosine_similarity(frames, tiny.of_text(model, tokenizer, "a dog"))
    specs = [f"look=hf:{folder / 'clip'},pool=joint,fps=2", "level=own_extractors:Brightness"]
    extract_features(folder / "videos", folder / "store", specs, device="cpu", workers=1)
    return folder, cosines


def test_items_are_ranked_by_their_best_frame(searchable):
    folder, cosines = searchable
    printed = CliRunner().invoke(app, ["search", str(folder / "store"), "a dog", "--top", "2", "--json"]).stdout
    assert json.loads(printed)["results"] == [
        {"id": id, "score": pytest.approx(float(cosines[id].max()), abs=2e-3), "seconds": int(cosines[id].argmax()) / 2}
        for id in sorted(cosines, key=lambda id: -cosines[id].max())[:2]
    ]


def test_a_search_needs_a_joint_feature_and_the_weights_that_made_it(searchable, tmp_path):
    with pytest.raises(ReelcacheError, match=r"'level' cannot be searched.*pool=joint"):
        search_store(searchable[0] / "store", "a dog", feature="level")
    tiny.save_tiny("clip", tmp_path, config={"projection_dim": 25})
    with pytest.raises(ReelcacheError, match="other weights"):
        search_store(searchable[0] / "store", "a dog", weights=tmp_path)


def test_a_transcript_has_the_words_and_their_times_and_can_be_embedded(tmp_path):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    (media := tmp_path / "media").mkdir()
    subprocess.run(
        ["espeak-ng", "-s140", "-w", tmp_path / "s.wav", "A man is cooking dinner in the kitchen."], check=True
    )
    speech = read_one(tmp_path / "s.wav", Audio(window_samples=160_000, hop_samples=160_000, align="start")).data[0]
    soundfile.write(media / "late.wav", np.concatenate([np.zeros(29 * 16_000), speech]), 16_000)  # Across 30 s.
    soundfile.write(media / "silent.wav", np.zeros(32_000), 16_000)
    soundfile.write(media / "hum.wav", tone(2) + np.random.default_rng(0).normal(0, 0.01, 32_000), 16_000)
    model, _, tokenizer = tiny.save_tiny("bert", tmp_path / "bert")
    specs = ["transcript,model=openai/whisper-base,language=en", f"said=text:{tmp_path / 'bert'},of=transcript"]
    assert not extract_features(media, tmp_path / "store", specs, device="cpu", workers=1).failures
    store = open_store(tmp_path / "store")
    item = store["transcript"]["late"]
    assert re.fullmatch(r"A man is \w+ dinner in the kitchen\.", " ".join(item["text"]))  # This voice blurs "cooking".
    assert 25 <= item["times"][0] <= 29.5 and 30.5 < item["end_times"][-1] <= 32.5
    np.testing.assert_allclose(
        store["said"]["late"]["values"][:1], tiny.of_text(model, tokenizer, item["text"][0]), atol=1e-4
    )
    assert {store[name].records[id].status for name in store for id in ("silent", "hum")} == {"absent"}
    batch = collate(list(StoreDataset(store, fps=1)))
    assert batch["features"]["transcript"]["text"] == [item["text"].tolist()]
    assert search_store(store, item["text"][0])[0].score == pytest.approx(1)
