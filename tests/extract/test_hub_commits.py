"""Which commit of a hub model is used. The models lie in a made-up cache, and the Hub is never asked."""

import shutil
from types import SimpleNamespace

import huggingface_hub
import pytest

from reelcache import ReelcacheError, describe_store, evaluate_run, extract_features, open_store, train_captioner
from reelcache.extract.binding import bind_features, spec_of
from reelcache.extract.registry import Spec
from reelcache.extract.text_side import embed_texts
from reelcache.extract.weights import Origin, locate_weights
from reelcache.train.trained import TrainedRun

pytest.importorskip("transformers")

import tiny_encoders as tiny
from encoder_checks import write_pictures
from tiny_language import save_language_model

pytestmark = pytest.mark.filterwarnings("ignore")

FIRST, EDITED = "a" * 40, "b" * 40


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    (folder := tmp_path / "cache" / "models--ann--net").joinpath("refs").mkdir(parents=True)
    (folder / "refs" / "main").write_text(FIRST)
    return folder


def commit(repository, *, edited):
    new = shutil.copytree(repository / "snapshots" / FIRST, repository / "snapshots" / EDITED)
    if edited:
        (new / "config.json").write_text((new / "config.json").read_text() + "\n")
    (repository / "refs" / "main").write_text(EDITED)


def bound(spec, **stored):
    spec = Spec.parse(spec) if isinstance(spec, str) else spec
    return bind_features([spec], reader="pyav", stored=stored)[0]


def test_a_store_goes_on_with_its_commit_after_an_edit_upstream(repository, tmp_path):
    tiny.save_tiny("clip", repository / "snapshots" / FIRST)
    write_pictures(media := tmp_path / "media")
    spec = "f=hf:ann/net,pool=joint"
    extract_features(media, tmp_path / "store", spec, device="cpu", workers=1)
    made = open_store(tmp_path / "store")["f"].provenance
    assert made.for_sharing().notes["commit"] == f"ann/net@{FIRST}"
    commit(repository, edited=True)

    assert bound(spec).provenance.fingerprint != made.fingerprint
    assert extract_features(media, tmp_path / "store", spec).due == {"f": 0}
    assert bound(spec_of("f", made, None)).provenance.fingerprint == made.fingerprint
    assert f"{spec},revision={FIRST}" in describe_store(tmp_path / "store")["features"]["f"]["extend"]
    assert bound(f"{spec},revision={FIRST}").provenance == bound(spec, f=made).provenance
    assert len(embed_texts(open_store(tmp_path / "store"), "f", ["a dog"])) == 1
    with pytest.raises(ReelcacheError, match=r"identity\.weights"):
        extract_features(media, tmp_path / "store", f"{spec},revision=main")


def test_a_commit_is_found_without_the_main_branch_and_a_lost_one_gives_way_to_an_equal(repository):
    tiny.save_tiny("xclip", repository / "snapshots" / FIRST)
    first = bound("f=hf:ann/net")
    (repository / "refs" / "main").unlink()
    assert bound(first.spec).provenance == first.provenance  # As a worker of a cluster binds it.
    commit(repository, edited=False)
    shutil.rmtree(repository / "snapshots" / FIRST)
    assert bound("f=hf:ann/net", f=first.provenance).provenance.fingerprint == first.provenance.fingerprint
    with pytest.raises(ReelcacheError, match=f"cannot download ann/net at the revision {FIRST}"):
        bound(f"f=hf:ann/net,revision={FIRST}")


@pytest.mark.parametrize("spec", ["c3d,revision=v1", "resnet50,weights=random,revision=v1"])
def test_a_revision_of_other_weights_is_refused(spec):
    with pytest.raises(ReelcacheError, match="revision= is for weights from the Hugging Face Hub"):
        bound(spec)


def test_a_run_keeps_to_the_commit_of_its_language_model(repository, toy_store, tmp_path):
    def trained(name, model):
        settings = {"epochs": 1, "beam": 1, "max_words": 4, "candidates": 0}
        train_captioner(toy_store, tmp_path / name, model=model, features=["look"], settings=settings, device="cpu")
        return TrainedRun.open(tmp_path / name, trust_code=False)

    save_language_model(repository / "snapshots" / FIRST)
    save_language_model(repository / "snapshots" / EDITED, seed=1)
    first, chosen = trained("first", "lm:ann/net"), trained("chosen", f"lm:ann/net,revision={EDITED}")
    assert [(run.model, run.model_commit) for run in (first, chosen)] == [("lm:ann/net", FIRST), ("lm:ann/net", EDITED)]
    (repository / "refs" / "main").write_text(EDITED)
    for run in (first, chosen):
        assert evaluate_run(run.folder, meteor=False, device="cpu").captions
    shutil.rmtree(repository / "snapshots" / FIRST)
    with pytest.raises(ReelcacheError, match="other weights than when the run was trained"):
        evaluate_run(first.folder, meteor=False, device="cpu")


def test_a_gated_model_says_to_log_in(repository, monkeypatch):
    def refuse(*arguments, **options):
        error = OSError("401 Client Error.")
        error.response = SimpleNamespace(status_code=401)
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(ReelcacheError, match=r"gated.*hf auth login"):
        locate_weights("f", None, Origin(where="there", licence="any", hub_repo="ann/net"))
