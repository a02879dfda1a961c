"""Runs, ensembles and reports hold only what was asked for. Every byte of them is searched for planted text."""

import json
import shutil
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from range_server import serving
from toy_store import SMALL, make_toy_store

import reelcache
from reelcache import ReelcacheError
from reelcache.cache_schema.records import Annotation
from reelcache.runs.folder import Run
from reelcache.seals import sealed, unsealed

FIXTURES = Path(__file__).parents[1] / "fixtures"


def train(store, out, model="lstm", init=None, features=("look",), **settings):
    chosen = SMALL | {"epochs": 1} | settings
    return reelcache.train_captioner(
        store, out, model=model, features=features, init=init, settings=chosen, device="cpu"
    ).run


def evaluate(run, **options):
    return reelcache.evaluate_run(run, meteor=False, device="cpu", **options)


def files_with(text, place):
    files = [place] if place.is_file() else [path for path in place.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if text.encode() in path.read_bytes() or text in path.name]


def planted_store(folder):
    """Each kind of private text has ``secret`` in it."""
    store = reelcache.open_store(make_toy_store(folder / "store", items=20))
    made = replace(
        store["look"].provenance,
        settings={"table": "/home/secret-user/table.npy"},
        notes={"spec": "own=toy-look,table=/home/secret-user/table.npy", "model_folder": "/home/secret-user/model"},
    )
    with store.writer() as writer:
        writer.declare("own", made)
        for item, record in store["look"].records.items():
            writer.add("own", item, store["look"][item], replace(record.source, path=f"secret-folder/{item}.mp4"))
        writer.annotate("v0", Annotation(("a secretwithdrawn cat",), "train"))
        writer.annotate("v1", Annotation(("a secretunused dog",), None))
        writer.annotate("v3", Annotation(("a secretvalidation bird",), "val"))
        writer.annotate("v4", Annotation(("a secretreference cat",), "test"))
        writer.annotate("no-video", Annotation(("a secretorphan cat",), "train"))
    reelcache.remove_items(store.location, ["v0"])
    return store.location


def test_no_byte_of_a_run_an_ensemble_or_a_report_is_private(tmp_path, tiny_lm):
    store, runs = planted_store(tmp_path / "secret-client"), tmp_path / "secret-project"
    language = shutil.copytree(tiny_lm.removeprefix("lm:"), tmp_path / "secret-models" / "tiny")
    reelcache.pack_stores([store], tmp_path / "secret-client" / "packed.h5")
    with serving(tmp_path) as (server, _):
        url = f"{server}/secret-client/packed.h5?Signature=secret-signature"
        evaluate(remote := train(url, runs / "remote", features=["own"]), store=url)
    local = train(store, runs / "local", features=["own"], retrieve=2, candidates=2)
    tuned = train(store, runs / "tuned", init=local, features=["own"], objective="self-critical")
    fluent = train(store, runs / "fluent", f"lm:{language}", features=["own"])
    both = reelcache.ensemble_runs([local, remote], runs / "both")
    for run in (local, tuned, fluent, both):
        evaluate(run)
    assert files_with("secret", runs) == []
    assert files_with(str(tmp_path), runs) == files_with("127.0.0.1", runs) == []

    # A page shows the references of its examples, if it can find their store.
    page = reelcache.write_report([local, remote, fluent, both], tmp_path / "page.html")
    assert "secret" not in page.read_text().replace("secretreference", "")
    shutil.rmtree(tmp_path / "secret-client")
    assert files_with("secret", reelcache.write_report([local, remote, both], tmp_path / "alone.html")) == []


def test_an_ensemble_of_released_runs_drops_their_places_and_phrases(tmp_path):
    with zipfile.ZipFile(FIXTURES / "runs-0.2.zip") as archive:
        archive.extractall(tmp_path)
    description = tmp_path / "consensus" / "run.json"
    saved = unsealed(json.loads(description.read_bytes()))
    saved["stores"].append("https://127.0.0.1/store.h5?Signature=secret")
    description.write_text(json.dumps(sealed(saved)))
    both = reelcache.ensemble_runs([tmp_path / "consensus", tmp_path / "lstm"], tmp_path / "both")
    assert files_with("secret", both) == files_with("store.h5", both) == files_with("is moving", both) == []
    assert evaluate(both).scores.items == 4


@pytest.mark.parametrize(
    ("settings", "said"), [({}, ""), ({"retrieve": 2}, "every training caption"), ({"candidates": 2}, "")]
)
def test_a_run_holds_training_captions_only_when_asked_and_says_so(toy_store, tmp_path, caplog, settings, said):
    run = train(toy_store, tmp_path / "run", **settings)
    reelcache.ensemble_runs([run, run], tmp_path / "both")
    assert [said in text for text in caplog.messages if "Before you share" in text] == [True] * 2 * bool(said)
    assert (run / "ngrams.safetensors").exists() == ("candidates" in settings)


def test_references_are_written_only_to_a_folder_outside_the_run(toy_store, tmp_path):
    evaluate(run := train(toy_store, tmp_path / "run"))
    evaluate(run, out=tmp_path / "results")
    assert [path.parent.name for path in tmp_path.rglob("references-*")] == ["results"]
    assert reelcache.compare_captions(run, tmp_path / "results", meteor=False).items == 8


def test_a_store_is_found_if_both_have_moved_or_if_its_user_moved_the_run(tmp_path, monkeypatch):
    run = train(make_toy_store(tmp_path / "a" / "stores" / "one", items=10), tmp_path / "a" / "runs" / "one")
    alone = shutil.copytree(run, tmp_path / "alone")
    assert evaluate(alone).scores.items == 2
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
    (tmp_path / "a").rename(tmp_path / "b")
    assert evaluate(tmp_path / "b" / "runs" / "one").scores.items == 2
    with pytest.raises(ReelcacheError, match="--store"):
        evaluate(alone)
    with pytest.raises(ReelcacheError, match="Name it as the references"):
        reelcache.compare_captions(alone, alone)


def test_a_url_is_fetched_only_for_the_user_who_has_named_it(toy_store, tmp_path, monkeypatch):
    reelcache.pack_stores([toy_store], tmp_path / "packed.h5")
    with serving(tmp_path) as (address, server):
        run = train(f"{address}/packed.h5", tmp_path / "run")
        assert evaluate(run).scores.items == 8
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
        saved = unsealed(json.loads((run / "run.json").read_bytes()))
        (run / "run.json").write_text(json.dumps(sealed(saved | {"stores": [f"{address}/packed.h5"]})))
        server.sent = 0
        with pytest.raises(ReelcacheError, match="--store"):
            evaluate(run)
        reelcache.write_report([run], tmp_path / "page.html")
        assert server.sent == 0


def test_a_language_models_folder_is_asked_for_by_its_name(toy_store, tiny_lm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = train(toy_store, "run", f"lm:{shutil.copytree(tiny_lm.removeprefix('lm:'), 'models/tiny')}")
    assert Run.read(run).model == "lm:tiny"
    Path("models").rename("elsewhere")
    with pytest.raises(ReelcacheError, match="a folder called tiny"):
        evaluate(run)
    Path("tiny").symlink_to("elsewhere/tiny")
    assert evaluate(run).scores.items == 8


class Tabled(torch.nn.Linear):
    @dataclass(frozen=True, kw_only=True)
    class Settings(reelcache.TrainSettings):
        table: str = ""

    def __init__(self, inputs, settings):
        super().__init__(12, 4)
        self.width, self.scale = 4, float(Path(settings.table).read_text())

    def forward(self, videos):
        return self.scale * super().forward(videos["look"]["vector"])


def test_a_path_among_the_settings_stays_with_its_user(toy_store, tmp_path):
    (tmp_path / "client").mkdir()
    (table := tmp_path / "client" / "table.txt").write_text("2")
    run = train(toy_store, tmp_path / "run", f"{__name__}:Tabled", table=str(table))
    assert json.loads((run / "run.json").read_bytes())["settings"]["table"] == "table.txt"
    assert evaluate(train(toy_store, run, f"{__name__}:Tabled", table=str(table), epochs=2)).scores.items == 8
