"""`describe` says what transformers' own pipeline says, whatever else is in its batch."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from clips import assert_same, frame_numbers, read_all, read_one, scene, write_clip
from commands import reelcache_in_process
from PIL import Image

import reelcache
from reelcache import ReelcacheError, Windows
from reelcache.cache_schema.shots import stored_shots
from reelcache.extract.backends.probe import probed_step
from reelcache.extract.binding import bind_features
from reelcache.extract.inputs import ShotWindows
from reelcache.extract.kinds.hf.describe import Describe, whole_sentences
from reelcache.extract.networks.hf.describer import DescriberNetwork
from reelcache.extract.registry import Spec
from reelcache.extract.trials import texture

transformers = pytest.importorskip("transformers")
from tiny_describers import FAMILIES, ID, said_by_pipeline, save_describer  # noqa: E402

PROMPT = "a cat, and a dog"


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Of two sizes, and 2.4 seconds long."""
    folder = tmp_path_factory.mktemp("described")
    for number in range(4):
        frames, size = range(100 * number, 100 * number + 12), (48, 32) if number else (32, 64)
        write_clip(folder / f"v{number}.mp4", frames, fps=5, size=size, draw=lambda n, w, h: texture(h, w, n))
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_describer(tmp_path_factory.mktemp("models") / "tiny", "smolvlm")


def expected(model, clips, *, as_video=True):
    pipeline = transformers.pipeline("image-text-to-text", model=str(model), device="cpu")
    return [said_by_pipeline(pipeline, frames, PROMPT, as_video=as_video) for frames in clips]


def spread(path, *cut):
    return read_one(path, Windows(length=2, stride=None), *cut).data[0]


def step_of(spec):
    (feature,) = bind_features([Spec.parse(spec)], reader="pyav", stored={})
    return feature.extractor, probed_step(feature, torch.device("cpu"))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_says_in_a_batch_what_its_pipeline_says_of_each_clip(videos, tmp_path, family):
    model = save_describer(tmp_path, family)
    describe, step = step_of(f"describe,model={model},prompt={PROMPT},frames=2")
    clips, step.batch_rows = np.stack([spread(videos / f"v{number}.mp4") for number in (1, 2, 3)]), 3
    found = describe.finish(step([clips]))["text"].tolist()
    assert found == expected(model, clips, as_video=FAMILIES[family][1]) and len(set(found)) > 1


@pytest.mark.gpu
def test_videos_of_two_sizes_are_described_on_a_gpu_and_become_captions(videos, model, tmp_path):
    spec = f"said=describe,model={model},prompt={PROMPT},frames=2"
    assert not reelcache.extract_features(videos, tmp_path, spec, device="cuda", workers=1).failures
    assert reelcache.annotate(tmp_path, from_feature="said").model_captions == {"tiny": 4}
    found = [note.captions[0] for note in reelcache.open_store(tmp_path).annotations().values()]
    assert found[:2] == expected(model, map(spread, sorted(videos.iterdir())[:2]))


def test_spans_cover_the_video_and_a_model_captions_files_without_a_store(videos, model, tmp_path):
    def caption(*arguments):
        options = ["--set", "frames=2", "--set", f"prompt={PROMPT}", "--json"]
        return json.loads(reelcache_in_process("caption", f"hf:{model}", *arguments, *options).stdout)[str(video)]

    video = videos / "v1.mp4"
    frames = read_one(video, reelcache.Frames(fps=2)).data
    *pieces, whole = expected(model, [frames[[0, 1]], frames[[2, 3]], frames[[4, 4]], spread(video)])
    assert [tuple(cue.values()) for cue in caption(video, "--every", 1)] == [
        (0, 1, pieces[0]),
        (1, 2, pieces[1]),
        (2, 2.4, pieces[2]),
    ]
    assert [tuple(cue.values()) for cue in caption(video, "--shots")] == [(0, 2.4, whole)]
    assert caption(video, "--out", tmp_path / "one.vtt") == whole
    assert f"00:00:00.000 --> 00:00:02.400\n{whole}" in (tmp_path / "one.vtt").read_text()
    with reelcache.load_captioner(f"hf:{model}", settings={"frames": 2, "prompt": PROMPT}) as captioner:
        assert captioner.caption(video.read_bytes()) == whole
        with pytest.raises(ReelcacheError, match="needs a trained run"):
            captioner.top(video, 2)
    with pytest.raises(ReelcacheError, match="--beam is for a trained run"):
        reelcache.caption_files(f"hf:{model}", video, beam=2)


@pytest.mark.parametrize(
    ("cut", "numbers", "end"),
    [
        ((None, None), [[0, 5, 10], [15, 20, 20]], 2.3),
        ((0.5, 2.0), [[5, 10, 15]], 1.5),
        ((1.5, 9.0), [[15, 20, 20]], 0.8),
    ],
)
@pytest.mark.parametrize("sparse", [True, False])
def test_tiled_windows_reach_the_end_of_a_video_or_a_cut(tmp_path, cut, numbers, end, sparse):
    video = write_clip(tmp_path / "v.mp4", range(23), fps=10)
    found = read_one(video, Windows(length=3, stride=3, fps=2, tiled=True), *cut, sparse=sparse)
    assert list(map(frame_numbers, found.data)) == numbers
    assert found.times.tolist() == [0, 1.5][: len(numbers)] and found.done.end_seconds == pytest.approx(end)


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """Three shots at ten frames a second, which start at 0, 1.2 and 3 seconds and end at 4."""
    frames = np.concatenate([scene(1, 12, 1), scene(2, 18, 1), scene(3, 10, 1)]).astype(np.uint8)
    path = tmp_path_factory.mktemp("film") / "film.mp4"
    return write_clip(path, range(40), fps=10, size=(48, 32), draw=lambda number, *_: frames[number])


@pytest.mark.parametrize(
    ("cut", "edges", "numbers"),
    [((None, None), [0, 1.2, 3, 4], [[3, 9], [16, 25], [32, 37]]), ((2, 3.6), [0, 1, 1.6], [[22, 27], [31, 34]])],
)
def test_frames_are_spread_over_each_shot_whatever_else_is_read(film, cut, edges, numbers):
    wants = {"shots": ShotWindows(length=2), "other": reelcache.Frames(frames=3)}
    found = read_one(film, wants["shots"], *cut)
    np.testing.assert_allclose([*found.times, found.done.end_seconds], edges)
    np.testing.assert_array_equal(found.data, read_one(film, reelcache.Frames(fps=10)).data[numbers])
    for key, together in read_all(film, wants, *cut, sparse=False).items():
        assert_same(together, read_all(film, {key: wants[key]}, *cut)[key])


def test_a_still_is_one_shot_and_a_damaged_film_fails_or_is_partial(film, tmp_path):
    want = ShotWindows(length=2)
    Image.fromarray(texture(32, 48, 0)).save(tmp_path / "still.png")
    still = read_one(tmp_path / "still.png", want)
    assert (still.data.shape, still.times.tolist(), still.done.end_seconds) == ((1, 2, 32, 48, 3), [0], 1)
    whole = write_clip(tmp_path / "whole.mkv", range(100)).read_bytes()
    (damaged := tmp_path / "damaged.mkv").write_bytes(whole[: len(whole) * 3 // 4])
    assert read_one(damaged, want).done.status == "failed"
    kept = read_one(damaged, want, accept_partial=True).done
    assert kept.partial and 0 < kept.end_seconds < 4


@pytest.mark.gpu
def test_each_shot_is_described_once_on_a_gpu_and_becomes_a_timed_caption(film, model, tmp_path):
    specs = [f"said=describe,model={model},prompt={PROMPT},frames=2,shots=true", "shots"]
    assert not reelcache.extract_features(film, tmp_path, specs, device="cuda", workers=1).failures
    assert not any(reelcache.extract_features(film, tmp_path, specs, dry_run=True).due.values())
    reelcache.annotate(tmp_path, from_feature="said")
    store = reelcache.open_store(tmp_path)
    texts = expected(model, read_one(film, ShotWindows(length=2)).data)
    assert store.annotations()["film"].timed() == list(zip(texts, stored_shots(store, "film"), strict=True))


def test_shots_count_in_the_fingerprint_and_do_not_go_with_every(model, monkeypatch):
    def fingerprint(options):
        (feature,) = bind_features([Spec.parse(f"describe,model={model},{options}")], reader="pyav", stored={})
        return feature.provenance.fingerprint

    whole, by_shot = fingerprint("shots=false"), fingerprint("shots=true")
    monkeypatch.setattr("reelcache.extract.media.frames.shot_boundaries.VERSION", 2)
    assert fingerprint("shots=false") == whole != by_shot != fingerprint("shots=true")
    with pytest.raises(ReelcacheError, match=r"every=5 and shots=true .* Leave out one"):
        fingerprint("shots=true,every=5")


def test_a_sliver_at_the_end_joins_the_span_before_it(model):
    rows = {"tokens": np.array([[ID["cat"]], [ID["dog"]]]), "ended": np.ones(2, bool), "times": np.array([0.0, 5])}
    found = Describe(model=str(model), every=5).finish(
        rows | {"seen": np.ones(2, bool), "end_times": np.array([5, 5.04])}
    )
    assert {key: values.tolist() for key, values in found.items()} == {
        "text": ["cat"],
        "times": [0],
        "end_times": [5.04],
    }


@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_a_near_tie_is_settled_by_the_clip_alone(model, videos, monkeypatch):
    """Rounding is imitated by a nudge that only a batch gets."""

    def tie(_layer, _inputs, logits):
        logits[..., ID["dog"]] = logits[..., ID["cat"]] = 50
        logits[..., ID["dog" if len(logits) > 1 else "cat"]] += 1e-4

    network = Describe(model=str(model), max_tokens=1).network()
    network.model.lm_head.register_forward_hook(tie)
    network.model.generation_config.repetition_penalty = 1.0
    clips = torch.from_numpy(np.stack([spread(videos / "v1.mp4")] * 2)).movedim(-1, 1)
    assert network(clips)["tokens"].tolist() == [[ID["cat"]]] * 2
    monkeypatch.setattr("reelcache.extract.networks.hf.describer._CLEAR_LEAD", 0)
    assert network(clips)["tokens"].tolist() == [[ID["dog"]]] * 2


def test_threads_share_the_weights_and_no_other_state(model):
    network = Describe(model=str(model)).network()
    with ThreadPoolExecutor(1) as pool:
        theirs, ours = pool.submit(DescriberNetwork._own_model, network).result(), network._own_model()
    assert theirs.model is not ours.model and theirs.lm_head.weight is ours.lm_head.weight


@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_an_answer_that_is_cut_within_its_first_sentence_fails(videos, model, tmp_path):
    forcing = shutil.copytree(model, tmp_path / "model")
    transformers.GenerationConfig.from_pretrained(model, forced_eos_token_id=1).save_pretrained(forcing)
    spec = f"said=describe,model={forcing},max_tokens=2"
    assert reelcache.extract_features(videos, tmp_path / "store", spec, dry_run=True).due == {"said": 4}
    summary = reelcache.extract_features(videos / "v0.mp4", tmp_path / "store", spec)
    assert "finished no sentence within max_tokens=2" in summary.failures["v0"]["said"]
    assert not reelcache.open_store(tmp_path / "store")["said"].ids


@pytest.mark.parametrize(
    ("cut", "kept"),
    [
        ("A man cooks. He adds salt! Then he", "A man cooks. He adds salt!"),
        ("A man cooks. He meets Dr. Smith in the U.S. Army, at 3.", "A man cooks."),
        ("He shows two steps: 1. Cut the", ""),
        ('A sign says "please stop. Do not', ""),
        ('A sign says "please stop." A car', 'A sign says "please stop."'),
        ("He opens the site example.", ""),
        ("一个人在做饭。他加", "一个人在做饭。"),
    ],
)
def test_only_the_whole_sentences_of_a_cut_answer_are_kept(cut, kept):
    assert whole_sentences(cut) == kept


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (None, "no chat template"),
        ("<image> {{ messages[0].content[-1].text }}", "no place for several frames"),
        ("{{ '<image>' * (messages[0].content | length - 1) }}<think>", "reasons before"),
        ("not a describer", "Name an image-text-to-text one"),
    ],
)
def test_an_unfit_model_is_refused_in_one_line(tmp_path, template, reason):
    folder = save_describer(tmp_path / "model", "llava", template=template)
    if template == "not a describer":
        transformers.ViTConfig().save_pretrained(folder)
    with pytest.raises(ReelcacheError, match=rf"^said \(describe\) is refused: [^\n]*{reason}[^\n]*$"):
        step_of(f"said=describe,model={folder}")


def test_a_size_that_the_processor_refuses_fails_alone_and_too_many_frames_at_once(tmp_path):
    describe = Describe(model=str(save_describer(tmp_path, "qwen3_vl")))
    rows = describe.network()(torch.zeros((1, 3, 4, 16, 4000), dtype=torch.uint8))
    with pytest.raises(ValueError, match="refuses frames of its size"):
        describe.finish({key: values.numpy() for key, values in rows.items()})
    with pytest.raises(ReelcacheError, match="reads at most 2,048 tokens"):
        Describe(model=str(save_describer(tmp_path / "short", "llava")), max_tokens=2048).network()


def test_the_chat_template_counts_in_the_fingerprint(model, tmp_path):
    def fingerprint():
        return bind_features([Spec.parse(f"describe,model={copy}")], reader="pyav", stored={})[0].provenance.fingerprint

    copy = shutil.copytree(model, tmp_path / "model")
    before = fingerprint()
    (copy / "chat_template.jinja").write_text("{{ messages }}")
    assert fingerprint() != before


def test_a_prompt_keeps_its_commas_and_large_frames_are_shrunk():
    spec = Spec.parse("said=describe,prompt=Who, what, and where?, frames=2")
    assert spec.options == {"prompt": "Who, what, and where?", "frames": "2"} and Spec.parse(str(spec)) == spec
    assert Describe().prepare(np.zeros((1, 2, 90, 2560, 3), np.uint8)).shape == (1, 2, 45, 1280, 3)
