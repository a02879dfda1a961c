"""Captions that are made from a feature's text stay marked as a model's, wherever they go."""

import json

import numpy as np
import pytest
from commands import reelcache_in_process
from toy_store import animal_of

import reelcache
from reelcache import ReelcacheError
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store

IDS = [f"v{number}" for number in range(20)]


@pytest.fixture(params=["hdf5"])
def store(tmp_path, monkeypatch, request):
    def made(kind, type, **settings):
        return Provenance(kind=kind, type=type, settings=settings, identity={"reader": "pyav"})

    monkeypatch.chdir(tmp_path)
    with create_store("store", format=request.param).writer() as writer:
        writer.declare("look", made("toy", "vectors"))
        writer.declare("said", made("describe", "text", model="/home/me/models/seer"))
        writer.declare("heard", made("transcript", "text", model="org/hearer"))
        for number, item in enumerate(IDS):
            source, times = Source(hash=item), np.zeros(1)
            writer.add("look", item, {"values": np.eye(4, dtype="f4")[[number % 4]], "times": times}, source)
            writer.add("said", item, {"text": np.array([f"A {animal_of(item)}\n runs."]), "times": times}, source)
        lines = {"text": np.array(["Hello.", "Bye."]), "times": np.array([0.0, 2]), "end_times": np.array([1.5, 3])}
        writer.add("heard", "v0", lines, Source(hash="v0"))
    return "store"


def authors(store):
    return {item: note.written_by for item, note in reelcache.open_store(store).annotations().items()}


@pytest.mark.parametrize(("store", "packed"), [("hdf5", "p.zarr"), ("zarr", "p.h5")], indirect=["store"])
def test_the_mark_is_in_the_store_its_copies_and_its_card(store, packed, tmp_path):
    said = "20 of the captions were written by a model, 'seer'."
    assert said in reelcache_in_process("annotate", store, "--from", "said").stdout
    assert reelcache.open_store(store).annotations()["v1"].captions == ("A dog runs.",)
    reelcache.compact_store(store)
    reelcache_in_process("pack", store, "--feature", "look", "--out", packed, "--card")
    reelcache.unpack_store(packed, "unpacked")
    for copy in (store, packed, "unpacked"):
        assert authors(copy) == dict.fromkeys(IDS, "seer")
        assert said in reelcache_in_process("info", copy).stdout
        reelcache_in_process("verify", copy)
    assert "**20 of them were written by a model, seer, and not by people.**" in (tmp_path / "README.md").read_text()


def test_every_score_against_them_says_so(store, tmp_path, caplog):
    def is_marked(warnings):
        return sum("written by a model, 'seer'" in warning for warning in warnings) == 1

    reelcache.annotate(store, from_feature="said")
    reelcache.train_captioner(store, "run", settings={"epochs": 1, "hidden": 8, "candidates": 0}, device="cpu")
    assert is_marked(caplog.messages)
    assert is_marked(reelcache.evaluate_run("run", meteor=False, device="cpu").scores.warnings)
    assert is_marked(json.loads((tmp_path / "run/scores-test.json").read_text())["warnings"])
    assert is_marked(reelcache.score_captions({"v0": "a cat"}, store, meteor=False).warnings)
    assert is_marked(reelcache.compare_captions("run", "run", meteor=False).warnings)
    assert "written by a model" in reelcache.write_report(["run"], "page.html").read_text()


def test_peoples_captions_win_unless_they_are_overwritten(store, tmp_path):
    (tmp_path / "first.csv").write_text("id,caption\nv0,my cat\n")
    (tmp_path / "later.csv").write_text("id,caption\nv1,A dog runs.\n")
    reelcache.annotate(store, ["first.csv"])
    assert "1 items ('v0') keep the captions" in " ".join(reelcache.annotate(store, from_feature="said").warnings)
    assert reelcache.annotate(store, ["later.csv"]).model_captions == {"seer": 18}
    assert [item for item, model in authors(store).items() if not model] == ["v0", "v1"]
    warnings = reelcache.score_captions({"v0": "a cat", "v1": "a dog"}, store, meteor=False).warnings
    assert "written by a model" not in " ".join(warnings)
    assert reelcache.annotate(store, from_feature="said", overwrite=True).model_captions == {"seer": 20}


def test_text_with_end_times_gives_timed_captions(store):
    reelcache.annotate(store, from_feature="heard")
    assert reelcache.open_store(store).annotations()["v0"].timed() == [("Hello.", (0, 1.5)), ("Bye.", (2, 3))]
    assert "org/hearer" in " ".join(reelcache.score_captions({"v0@2-3": "bye"}, store, meteor=False).warnings)
    assert reelcache.annotate(store, from_feature="said").model_captions == {"org/hearer": 2, "seer": 19}


@pytest.mark.parametrize(("out", "file"), [("out", "out/captions.json"), ("out.parquet", "out.parquet")])
def test_an_export_gives_the_mark_back_to_a_store_and_to_a_score(store, tmp_path, out, file):
    def warned(predictions):
        warnings = reelcache.score_captions(predictions, file, meteor=False).warnings
        return [warning.partition(". ")[0] for warning in warnings if "by a model" in warning]

    if out.endswith(".parquet"):
        pytest.importorskip("pyarrow")
    (tmp_path / "mine.csv").write_text("id,caption,written_by\nv1,my dog,Ann\n")
    reelcache.annotate(store, ["mine.csv"])
    for feature in ("heard", "said"):
        reelcache.annotate(store, from_feature=feature)
    reelcache.export_features(store, "look", out, captions=True)
    assert reelcache.annotate("other", [file]).model_captions == {"org/hearer": 2, "seer": 18}
    assert authors("other") == authors(store)
    assert warned({"v1": "a dog", "v2": "a cat"}) == ["1 of the references were written by a model, 'seer'"]
    assert warned({"v0@2-3": "bye"}) == ["1 of the references were written by a model, 'org/hearer'"]
    assert not warned({"v1": "a dog"})


def test_a_models_file_adds_to_that_models_captions_and_mixes_with_no_others(store, tmp_path):
    def write(name, *captions_and_models):
        labels = {"id": "v0", "split": None, "category": name}
        records = [labels | {"captions": [text], "written_by": model} for text, model in captions_and_models]
        (tmp_path / name).write_text(json.dumps(records))
        return name

    def after(*files, **options):
        reelcache.annotate(store, files, **options)
        note = reelcache.open_store(store).annotations()["v0"]
        return note.captions, note.written_by, note.category

    mine, one, two = write("m.json", ("mine", None)), write("a.json", ("a", "seer")), write("b.json", ("b", "seer"))
    assert after(mine) == (("mine",), None, mine)
    assert after(one) == (("mine",), None, one)
    assert after(one, overwrite=True) == (("a",), "seer", one)
    assert after(two) == after(from_feature="said") == (("a", "b"), "seer", two)
    assert after(mine) == (("mine",), None, mine)
    assert after(write(mine, ("mine", "seer"))) == (("mine",), "seer", mine)
    with pytest.raises(ReelcacheError, match=r"by the model 'seer' and by people.* separate commands"):
        after(one, write(mine, ("mine", None)))
    with pytest.raises(ReelcacheError, match=r"record 2: .* by people and by the model 'seer'"):
        after(write(mine, ("mine", None), ("a", "seer")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"from_feature": "look"}, "holds no text"),
        ({"from_feature": "sayd"}, "Did you mean 'said'"),
        ({"from_feature": "said", "add": True}, "no --add"),
        ({"from_feature": "said", "files": ["a.csv"]}, "no caption files"),
    ],
)
def test_a_wrong_request_changes_nothing(store, options, message):
    with pytest.raises(ReelcacheError, match=message):
        reelcache.annotate(store, **options)
    assert not authors(store)
