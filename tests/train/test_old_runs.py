"""The runs that version 0.2 wrote open whole, give the same captions, and resume.

That release's own code made the archive, and noted its results in ``expected.json``. Never make it again.
"""

import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from releases import RELEASED_COMMIT, from_history
from toy_store import animal_of

import reelcache
from reelcache.cache_schema.examples import whole_items
from reelcache.ngrams import DocumentFrequencies
from reelcache.runs.folder import RUN_FORMAT, Run
from reelcache.seals import digest, sealed, unsealed
from reelcache.train.concepts.digests import Digests
from reelcache.train.data.corpus import Corpus, read_corpus

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARCHIVE = FIXTURES / "runs-0.2.zip"
EXPECTED = json.loads(zipfile.Path(ARCHIVE, "expected.json").read_bytes())
WITH_CONSENSUS = ("consensus", "ensemble")
EVALUATE_AS_RELEASED = """
import json, sys
sys.path.insert(0, "released")
import reelcache
assert "released" in reelcache.__file__
found = {name: reelcache.evaluate_run(name, split="all", meteor=False, device="cpu") for name in sys.argv[1:]}
print(json.dumps({name: [one.captions, one.scores.corpus] for name, one in found.items()}))
"""


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def evaluate(run, **options):
    return reelcache.evaluate_run(run, meteor=False, device="cpu", **options)


def train_today():
    settings = {"hidden": 8, "epochs": 1, "candidates": 2}
    return reelcache.train_captioner("store.h5", "today", features=["look"], settings=settings, device="cpu").run


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in WITH_CONSENSUS])
def test_a_run_gives_the_same_captions_and_its_saved_results_are_current(name):
    if name == "lm":
        pytest.importorskip("transformers")
    assert "Scores on test" in reelcache.write_report([name], "page.html").read_text()
    found = evaluate(name, split="all", trust_code=name == "own")
    assert found.captions == EXPECTED[name]["captions"]
    assert found.scores.corpus == pytest.approx(EXPECTED[name]["scores"])


def test_a_consensus_gives_the_captions_that_the_released_code_gives_on_this_machine():
    """Its samples depend on the processor's rounding, so those of another machine cannot be the reference."""
    zipfile.ZipFile(io.BytesIO(from_history("archive", "--format=zip", RELEASED_COMMIT, "reelcache"))).extractall(
        "released"
    )
    found = {}
    for name in WITH_CONSENSUS:
        assert "Scores on test" in reelcache.write_report([name], f"{name}.html").read_text()
        found[name] = evaluate(shutil.copytree(name, f"{name}-today"), split="all")
    done = subprocess.run([sys.executable, "-c", EVALUATE_AS_RELEASED, *found], stdout=subprocess.PIPE, check=True)
    for name, (captions, scores) in json.loads(done.stdout).items():
        assert found[name].captions == captions
        assert found[name].scores.corpus == pytest.approx(scores)


@pytest.mark.parametrize("name", ["lstm", "consensus", "lm"])
def test_a_run_resumes_into_the_present_format(name):
    if name == "lm":
        pytest.importorskip("transformers")
    call = EXPECTED[name]["call"]
    longer = call["settings"] | {"epochs": call["settings"]["epochs"] + 2}
    reelcache.train_captioner("store.h5", name, device="cpu", **call | {"settings": longer})
    run = Run.read(name)
    assert run.format == RUN_FORMAT and len(run.history) == longer["epochs"]
    assert run.history[-1]["loss"] == pytest.approx(EXPECTED[name]["loss_after_two_more_epochs"], rel=1e-3)


def test_old_results_are_labelled_by_their_search_and_are_not_replaced_by_another():
    page = reelcache.write_report(["lstm", "consensus"], "page.html").read_text()
    assert ">beam 3<" in page and ">consensus of 12<" in page
    assert evaluate("lstm").predictions.name == "predictions-test@beam2.json"
    assert evaluate("lstm", beam=3).predictions.name == "predictions-test.json"


@pytest.mark.parametrize("name", ["consensus", "lstm"], ids=["from its phrases", "from its store"])
def test_a_consensus_counts_every_phrase_of_the_training_captions_as_it_did(name, monkeypatch):
    used = []

    def note_frequencies(candidates, samples, frequencies):
        used.append(frequencies)
        return [(candidates[0], 0.0)]

    monkeypatch.setattr("reelcache.train.consensus_search.rank_by_consensus", note_frequencies)
    evaluate(name, settings={"candidates": 2})
    captions = read_corpus(reelcache.open_store("store.h5"), ["look"], "train").captions
    np.testing.assert_equal(vars(used[0]), vars(DocumentFrequencies.of_documents(captions)))


def test_such_a_run_has_a_consensus_without_any_training_caption(caplog):
    reelcache.pack_stores(["store.h5"], "test.h5", splits=["test"])
    Path("store.h5").unlink()
    found = evaluate("lstm", store="test.h5", settings={"candidates": 256})
    assert "weighs all n-grams alike" in caplog.text
    assert [animal_of(key) in text.split() for key, text in found.captions.items()] == [True] * 4


def test_old_and_new_runs_join_in_an_ensemble():
    found = evaluate(reelcache.ensemble_runs(["consensus", train_today()], "both"))
    assert found.search.candidates == 12 and found.scores.items == 4


def test_a_users_module_called_lm_is_found_under_its_new_name(monkeypatch):
    with pytest.raises(reelcache.ReelcacheError, match=r"my_lm:Encoder.*--trust-code"):
        evaluate("own")
    Path("code").mkdir()
    shutil.copy("own/model.py.txt", "code/my_lm.py")
    monkeypatch.syspath_prepend("code")
    try:
        assert evaluate("own", split="all").captions == EXPECTED["own"]["captions"]
    finally:
        sys.modules.pop("my_lm", None)


def test_a_saved_score_of_seen_items_is_not_shown():
    origin = unsealed(json.loads(Path("lstm/origin-test.json").read_bytes()))
    origin["warnings"] = ["The run was trained on 3 of these 4 items ('v0'), so this is not a held-out score."]
    Path("lstm/origin-test.json").write_text(json.dumps(sealed(origin)))
    page = reelcache.write_report(["lstm"], "page.html").read_text()
    assert "Scores on test" not in page and "they count items that the run has seen" in page


def test_only_a_localizers_folder_that_a_release_began_has_that_releases_digests(tmp_path):
    def taken():
        digests, corpus = Digests(tmp_path), Corpus(whole_items(["v0"]), [[["a", "café"]]])
        digests.write(tmp_path, {"inputs": ""})
        return digests.of({"cat": ["cat", "kitten"]}), digests.of(digests.of_corpus(corpus), 0.5)

    assert taken()[0] == taken()[0] == digest(b'[{"cat": ["cat", "kitten"]}]')
    (tmp_path / "inputs.json").write_text('{"inputs": ""}')
    assert taken() == taken() == ("3321a73905386685", "35360d3d5fa8c084")
