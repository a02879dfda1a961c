"""`train --sentences`: learning from text, alone or beside a store's captions."""

import numpy as np
import pytest
import torch
from toy_store import ANIMALS, add_joint_feature, animal_of, make_toy_store

from reelcache import ReelcacheError, caption_files, evaluate_run, open_store, run_recipe, train_captioner
from reelcache.cache_schema.records import Annotation
from reelcache.extract.text_side import StoredTextSides
from reelcache.runs.folder import Run
from reelcache.train.data.imagined import ImaginedVideos
from reelcache.train.data.sentences import read_sentences

SENTENCES = [f"{start} {animal} {end}" for animal in ANIMALS for start in ("a", "the") for end in ("naps", "naps here")]
QUICK = {"hidden": 32, "epochs": 12, "batch_videos": 4, "learning_rate": 0.01, "candidates": 8}


@pytest.fixture
def embedded(monkeypatch):
    """The texts that a made-up text side was asked for. It puts each along its animal's signal, far from all videos."""
    asked = []

    def sentences(self, store, name, texts):
        for text in texts:
            asked.append(text)
            yield np.eye(12)[[ANIMALS.index(text.split()[1])]] + np.eye(12)[10] + 0.01 * len(text) * np.eye(12)[11]

    monkeypatch.setattr(StoredTextSides, "sentences", sentences)
    return asked


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "sentences.txt").write_text("\n".join(SENTENCES))
    return path


def joint_store(path, *splits):
    return add_joint_feature(make_toy_store(path, splits=splits), ["naps"])


@pytest.mark.parametrize("model", ["lstm", "transformer"])
def test_sentences_alone_teach_what_is_in_videos(tmp_path, text, embedded, device, model):
    store, run = joint_store(tmp_path / "store", "test"), tmp_path / "run"
    train_captioner(store, run, model=model, sentences=text, settings=QUICK, device=device)
    captions = evaluate_run(run, meteor=False, device=device).captions
    assert [f"{animal_of(item)} naps" in caption for item, caption in captions.items()] == [True] * 40
    assert Run.read(run).features == ["joint"]
    assert not [file for file in run.glob("*.safetensors") if b"naps" in file.read_bytes()]


def test_sentences_add_to_the_stores_captions(tmp_path, text, embedded, device):
    store, run = joint_store(tmp_path / "store", "train", "train", "test", "test"), tmp_path / "run"
    settings = QUICK | {"retrieve": 2}
    train_captioner(store, run, features=["joint", "sound"], sentences=text, settings=settings, device=device)
    captions = evaluate_run(run, meteor=False, device=device).captions
    # Only the sentences know the animals of the test split.
    assert {animal_of(item) for item in captions} == {"fish", "bird"}
    assert np.mean([animal_of(item) in caption for item, caption in captions.items()]) > 0.8
    assert {"moving", "naps"} <= set(Run.read(run).read_tokens())


def test_embeddings_are_cached_and_a_run_resumes_only_with_its_sentences(tmp_path, text, embedded, empty_cache):
    store = joint_store(tmp_path / "store", "test")

    def train(out, epochs):
        settings = QUICK | {"epochs": epochs}
        return train_captioner(store, tmp_path / out, sentences=text, settings=settings, device="cpu").run

    train("resumed", 1)
    assert Run.read(train("resumed", 2)).history[-1]["loss"] == Run.read(train("unbroken", 2)).history[-1]["loss"]
    assert embedded == SENTENCES
    text.write_text("\n".join([*SENTENCES, "a cat naps around"]))
    with pytest.raises(ReelcacheError, match="the sentences changed"):
        train("resumed", 3)
    (file,) = (empty_cache / "sentences").rglob("*.npz")
    train("more", 1)
    assert embedded[len(SENTENCES) :] == ["a cat naps around"]
    file.write_bytes(file.read_bytes()[:-200])
    train("mended", 1)
    assert embedded[len(SENTENCES) + 1 :] == SENTENCES


def test_a_real_text_side_serves_a_store_with_no_captions_at_all(tmp_path, text, device):
    pytest.importorskip("transformers")
    from PIL import Image
    from tiny_encoders import save_tiny

    from reelcache import extract_features

    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
    images, model = sorted(tmp_path.glob("*.png")), tmp_path / "model"
    save_tiny("clip", model)
    extract_features(images, tmp_path / "store", [f"look=hf:{model},pool=joint"], device="cpu", workers=1)
    given = {"weights": {"look": model}, "device": device}
    run = train_captioner(tmp_path / "store", tmp_path / "run", sentences=text, settings={"epochs": 2}, **given).run
    assert Run.read(run).saved_settings["word_prior"]
    said = caption_files(run, [tmp_path / "store"], device=device).captions
    assert len(said) == 3 and {word for caption in said.values() for word in caption.split()} <= set(
        text.read_text().split()
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_a_sentences_video_is_made_from_one_of_like_meaning_and_lies_among_the_real_ones(stride, monkeypatch):
    """With a stride, the sentences that are not embedded are placed by their words."""
    monkeypatch.setattr("reelcache.train.data.imagined.MOST_EMBEDDED", 60 // stride)
    monkeypatch.setattr("reelcache.train.data.imagined._ROWS_AT_ONCE", 7)
    torch.manual_seed(0)
    topics, videos = torch.arange(60) % 3, 5 + 2 * torch.randn(50, 300)
    embeddings = torch.eye(300)[topics] + 0.01 * torch.randn(60, 300) + 3 * torch.eye(300)[-1]
    imagined = ImaginedVideos("look", [[["a", ANIMALS[topic]]] for topic in topics], embeddings[::stride], videos)
    first, second = (imagined.draw(np.random.default_rng(seed)) - videos.mean(dim=0) for seed in (0, 1))
    assert first[:, :3].argmax(dim=1).equal(topics) and not first.allclose(second, atol=0.1)
    torch.testing.assert_close(first.norm(dim=1), (videos - videos.mean(dim=0)).norm(dim=1).mean().expand(60))


def test_the_video_of_a_sentence_in_a_group_is_made_from_the_others_of_that_group(monkeypatch):
    monkeypatch.setattr("reelcache.train.data.imagined._GROUP_NOISE", 0.0)
    groups = [[["a"]] * size for size in (3, 1, 2, 4)]
    videos = torch.stack([torch.ones(10), -torch.ones(10)])
    imagined = ImaginedVideos("look", groups, torch.eye(10), videos)
    used = torch.stack([imagined.draw(np.random.default_rng(seed)) > 0 for seed in range(20)]).any(dim=0)
    fellows = torch.block_diag(*(1 - torch.eye(len(group)) for group in groups)).bool()
    in_a_group = fellows.any(dim=1)
    assert used[in_a_group].equal(fellows[in_a_group])


def test_a_caption_file_teaches_without_its_videos_and_without_the_stores_test_items(tmp_path, embedded, device):
    store, run, table = joint_store(tmp_path / "store", "test"), tmp_path / "run", tmp_path / "others.csv"
    secret = ("a cat hides", "the cat hides")
    with open_store(store).writer() as writer:
        writer.annotate("v0", Annotation(secret, "test"))
    rows = [f"renamed,{text}" for text in secret]
    table.write_text("\n".join(["id,caption", *rows]))
    with pytest.raises(ReelcacheError, match="captions of the store's val and test items"):
        train_captioner(store, run, sentences=table, device=device)
    table.write_text("\n".join(["id,caption", *rows, *(f"{text.split()[1]},{text}" for text in SENTENCES)]))
    train_captioner(store, run, sentences=table, settings=QUICK, device=device)
    assert embedded == SENTENCES and "hides" not in Run.read(run).read_tokens()
    captions = evaluate_run(run, meteor=False, device=device).captions
    assert [f"{animal_of(item)} naps" in caption for item, caption in captions.items()] == [True] * 40


def test_held_out_captions_among_the_sentences_are_pointed_out(tmp_path, text, embedded, caplog):
    store = joint_store(tmp_path / "store", "train")
    with open_store(store).writer() as writer:
        writer.annotate("v0", Annotation(("A cat naps.",), "test"))
    train_captioner(store, tmp_path / "run", sentences=text, settings=QUICK | {"epochs": 1}, device="cpu")
    assert "1 of the 1 captions of the test split" in caplog.text


def test_a_recipe_takes_sentences_and_names_them_if_they_are_missing(tmp_path, text, embedded, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joint_store(tmp_path / "store", "test")
    steps = 'store = "store"\nout = "runs"\n[train]\nsentences = "sentences.txt"\nsettings = { epochs = 1, beam = 1 }\n'
    (tmp_path / "recipe.toml").write_text(steps + "[evaluate]\nmeteor = false")
    assert "naps" in Run.read(run_recipe("recipe.toml", device="cpu").runs[0]).read_tokens()
    text.unlink()
    with pytest.raises(ReelcacheError, match=r"does not find[^$]*sentences.txt"):
        run_recipe("recipe.toml", device="cpu")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"features": ["look"]}, "needs a feature with a text side"),
        ({"features": ["joint", "found", "graphs"], "model": "cmg"}, "A sentence has no concepts"),
        ({"features": ["joint", "maps"], "settings": {"attention": True}}, "A sentence has no maps"),
        ({"settings": {"objective": "weighted-xe"}}, "leave out --sentences"),
    ],
)
def test_what_a_sentence_cannot_stand_for_is_refused_before_any_work(tmp_path, text, embedded, given, cause):
    with pytest.raises(ReelcacheError, match=cause):
        train_captioner(joint_store(tmp_path / "store", "train"), tmp_path / "run", sentences=text, **given)
    assert not embedded and not (tmp_path / "run").exists()


def test_a_file_reads_alike_however_it_was_saved(tmp_path):
    (path := tmp_path / "saved.csv").write_bytes(
        '\ufeffA cat,  and a dog.\r\n\r\n  "He said ""no"", twice"\t\r\n---\r1,000 fans cheer\r\nMr. Fox naps'.encode()
    )
    assert read_sentences(path) == [
        ["A cat, and a dog."],
        ['He said "no", twice'],
        ["1,000 fans cheer"],
        ["Mr. Fox naps"],
    ]
    path.write_text("Here, a cat naps\nHere, a dog runs")
    assert read_sentences(path) == [["Here, a cat naps"], ["Here, a dog runs"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "id,caption\nbeach,a cat\ngarden,a dog\nbeach,a kitten\nbeach,..."),
        (
            "a.csv",
            "id,caption,split\na 1.mp4,a cat,train\na 1.mp4,a kitten,train\nb,a dog,train\nc,a fox,val\nd,a cow,test",
        ),
        ("a.csv", "id, caption\nbeach, a cat\ngarden, a dog\nbeach, a kitten"),
        ("a.csv", "v1, a cat\nv2, a dog\nv1, a kitten"),
        ("a.txt", "cat.jpg#0\ta cat\ncat.jpg#1\ta kitten\ndog.jpg#0\ta dog"),
        ("a.json", '{"v1": ["a cat", "a kitten"], "v2": ["a dog"]}'),
        ("a.csv", "id,start,end,caption\nv,0,5,a cat\nv,0,5,a kitten\nv,5,9,a dog"),
    ],
)
def test_a_caption_file_gives_the_sentences_of_each_video_or_span_that_it_does_not_hold_out(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    assert read_sentences(path) == [["a cat", "a kitten"], ["a dog"]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"A cat naps.\tso it does\nA dog naps.\tso it does not", "look like sentences"),
        ("a.json", b'["a cat",\n"a dog"]', "no caption file either"),
        ("a.csv", b"id,caption,split\nv1,a cat,test\nv2,a dog,test", "outside any val or test split"),
        ("a.txt", b"a cat\n" + b"dog " * 201, "line 2: 201 words"),
        ("a.txt", b"a cat\na cat\n", "fewer than 2"),
        ("a.txt", "a cat\na caf\xe9".encode("cp1252"), "line 2: this is not UTF-8"),
    ],
)
def test_a_file_that_is_no_list_of_sentences_is_refused(tmp_path, name, content, cause):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(ReelcacheError, match=cause):
        read_sentences(path)
