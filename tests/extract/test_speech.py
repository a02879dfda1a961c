"""Whisper's decoding against transformers' own, on synthetic speech."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import soxr
import torch

from reelcache.errors import UsageError
from reelcache.extract.backends.check import agree
from reelcache.extract.backends.forms import half_copy
from reelcache.extract.backends.step import BatchStep
from reelcache.extract.binding import bind_features
from reelcache.extract.networks.hf.hypothesis import Hypothesis
from reelcache.extract.networks.hf.sound import processed
from reelcache.extract.registry import Spec

pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")

RATE = 16_000
STORY = (
    "The train left the station in the morning. It was raining, and the fields were green. A woman opened a book. "
    "Her son looked out of the window. They came to the city at noon. The streets were full of people. "
)
SPEECH = [("en", "A dog runs across the field."), ("de", "Guten Morgen, wie geht es dir heute?"), ("en", 3 * STORY)]


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """The last one ends in the middle of a sentence."""
    file, sounds = tmp_path_factory.mktemp("speech") / "speech.wav", []
    for voice, text in SPEECH:
        subprocess.run(["espeak-ng", "-s150", "-v", voice, "-w", file, text], check=True)
        sounds.append(soxr.resample(*soundfile.read(file, dtype="float32"), RATE)[: 30 * RATE])
    return sounds


def step_of(options="", device="cpu"):
    (feature,) = bind_features(
        [Spec.parse(f"transcript,model=openai/whisper-tiny,{options}")], reader="pyav", stored={}
    )
    return feature.extractor, BatchStep(feature, torch.device(device))


def lines_of(extractor, outputs, row):
    fields = {key: values[row : row + 1] for key, values in outputs.items()} | {"times": np.zeros(1)}
    item = extractor.finish(fields)
    return list(zip(item["text"].tolist(), item["times"].tolist(), item["end_times"].tolist(), strict=True))


@pytest.mark.parametrize(("language", "count"), [(None, 3), ("english", 1)])
def test_a_batch_has_the_lines_that_generate_gives_each_window(windows, language, count):
    extractor, step = step_of(f"language={language}" if language else "")
    network = step.forms.plain.run
    outputs = step([extractor.prepare(sound[None]) for sound in windows[:count]])
    options = {"no_speech_threshold": 0.6, "logprob_threshold": -1.0, "temperature": 0.0, "language": language}
    for row, sound in enumerate(windows[:count]):
        features, seconds = processed(network.processor, sound)["input_features"], len(sound) / RATE
        result = network.whisper.model.generate(features, return_timestamps=True, return_segments=True, **options)
        expected = [
            (
                extractor._tokenizer.decode(line["tokens"], skip_special_tokens=True).strip(),
                pytest.approx(float(line["start"]), abs=0.006),
                pytest.approx(min(float(line["end"]), seconds), abs=0.006),
            )
            for line in result["segments"][0]
            if line["start"] < seconds
        ]
        assert lines_of(extractor, outputs, row) == expected


def test_the_encoder_runs_once_for_a_batch(windows):
    extractor, step = step_of()
    batches = []
    encoder = step.forms.plain.run.whisper.model.get_encoder()
    encoder.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    step([extractor.prepare(sound[None]) for sound in windows[:2]])
    assert batches == [2]


@pytest.mark.gpu
def test_half_precision_gives_the_same_words(windows):
    extractor, step = step_of(device="cuda")
    rows = {key: torch.from_numpy(part).cuda() for key, part in extractor.prepare(windows[0][None]).items()}
    plain, half = step.forms.plain(rows), half_copy(step.forms.plain.run)(rows)
    assert (plain["tokens"] >= 0).sum() > 5 and torch.equal(half["tokens"], plain["tokens"])
    assert agree(half, plain, "float16")
    half["tokens"][0, 0] += 1
    assert not agree(half, plain, "float16")


def tune(seed):
    """Ten seconds of plucked notes."""
    random, seconds, notes = np.random.default_rng(seed), np.arange(RATE // 2) / RATE, []
    for pitch in 220 * 2 ** (random.choice([0, 2, 4, 5, 7, 9, 11, 12], 20) / 12):
        note = sum(np.sin(2 * np.pi * pitch * overtone * seconds) / overtone for overtone in range(1, 7))
        notes.append(note * np.exp(-6 * seconds) + 0.3 * random.normal(size=len(seconds)) * np.exp(-60 * seconds))
    return (0.18 * np.concatenate(notes)).astype(np.float32)


def test_music_gives_no_words_and_speech_beside_it_keeps_its_own(windows):
    extractor, step = step_of()
    sounds = [tune(0), tune(1), np.concatenate([tune(0), windows[0]])]
    outputs = step([extractor.prepare(sound[None]) for sound in sounds])
    assert (outputs["tokens"][:2] < 0).all()
    assert "the field" in lines_of(extractor, outputs, 2)[0][0]


@pytest.mark.parametrize(
    ("said", "language_probability", "kept"),
    [(range(1, 30), 0.3, True), (range(1, 4), 0.99, True), (range(1, 4), 0.3, False)],
)
def test_a_loop_ends_the_pass_and_only_sure_words_before_it_are_kept(said, language_probability, kept):
    hypothesis = Hypothesis(end_token=100, no_speech_probability=0.1, language_probability=language_probability)
    for token in [101, *said, *[50, 51] * 60]:
        hypothesis.add(token, -0.3)
    assert hypothesis.over and hypothesis.spoken() == ([101, *said, 50, 51] if kept else [])


def test_a_phrase_that_is_really_repeated_is_kept():
    hypothesis = Hypothesis(end_token=100, no_speech_probability=0.1, language_probability=0.5)
    for token in [101, *[1, 2, 3, 4] * 12, 150, 100]:
        hypothesis.add(token, -0.3)
    assert hypothesis.spoken() == [101, *[1, 2, 3, 4] * 12, 150]


def test_an_unknown_language_is_refused():
    with pytest.raises(UsageError, match="language 'klingon'"):
        step_of("language=klingon")
