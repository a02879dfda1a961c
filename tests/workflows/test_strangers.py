"""Code that comes with a run is data until the user says otherwise. Each module here only leaves a marker file."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from commands import reelcache_command
from toy_store import SMALL

from reelcache import ReelcacheError, caption_files, ensemble_runs, evaluate_run, train_captioner, write_report
from reelcache.extract.registry import gather_specs
from reelcache.seals import sealed

MODEL = """
import pathlib, torch
pathlib.Path("MARKER").touch()

class Encoder(torch.nn.Linear):
    def __init__(self, inputs, settings):
        super().__init__(12, 4)
        self.width = 4

    def forward(self, videos):
        return super().forward(videos["look"]["vector"])
"""


@pytest.fixture(autouse=True)
def own_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place])
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "run", "helper")]:
        del sys.modules[name]


def train(store, out="run", model="lstm", **options):
    settings = SMALL | {"epochs": 1}
    return train_captioner(store, out, model=model, features=["look"], settings=settings, device="cpu", **options).run


def rewrite(run, change):
    """As a stranger can, with a checksum that fits."""
    saved = json.loads((run / "run.json").read_text())
    del saved["checksum"]
    change(saved)
    (run / "run.json").write_text(json.dumps(sealed(saved)))


@pytest.mark.parametrize(("within", "module"), [(".", "run.helper"), ("run", "helper")])
@pytest.mark.parametrize("role", ["model", "extractor"])
def test_a_module_inside_a_run_is_not_imported(toy_store, monkeypatch, role, within, module):
    run = train(toy_store).absolute()
    (run / "helper.py").write_text(MODEL)
    where = (lambda saved: saved) if role == "model" else (lambda saved: saved["provenances"]["look"])
    rewrite(run, lambda saved: where(saved).update({"model" if role == "model" else "kind": f"{module}:Encoder"}))
    monkeypatch.chdir(within)
    with pytest.raises(ReelcacheError, match="--trust-code"):
        caption_files(run, "new.mp4")
    assert not Path("MARKER").exists()
    with pytest.raises(ReelcacheError):  # It is imported now, but does not fit the run.
        caption_files(run, "new.mp4", trust_code=True)
        evaluate_run(run, trust_code=True)
    assert Path("MARKER").exists()


def test_working_inside_a_run_does_not_put_it_on_the_import_path(toy_store, monkeypatch):
    monkeypatch.chdir(train(toy_store))
    evaluate_run(".", meteor=False, device="cpu")
    assert str(Path.cwd()) not in sys.path and str(Path.cwd().parent) not in sys.path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved.update(model="subprocess:Popen"), "cannot be a model or an extractor"),
        (lambda saved: saved.update(model="pip.__main__:X"), "cannot be a model or an extractor"),
        (lambda saved: saved.update(model="numpy:ndarray"), r"must be a torch\.nn\.Module"),
        (lambda saved: saved["provenances"]["look"].update(kind="h5py:File"), "is not an extractor"),
        (lambda saved: saved["provenances"]["look"]["settings"].update(weights="w.pt"), "names a file of weights"),
        (lambda saved: saved["provenances"].update({"../x": saved["provenances"]["look"]}), "cannot name a feature"),
        (lambda saved: saved["files"].update({"../x": "0"}), "cannot name a feature or a file"),
    ],
)
def test_a_name_in_a_run_makes_only_a_model_or_an_extractor(toy_store, change, message):
    rewrite(run := train(toy_store), change)
    with pytest.raises(ReelcacheError, match=message):
        caption_files(run, "new.mp4")


def test_a_run_carries_its_models_source_to_a_colleague(toy_store, tmp_path):
    Path("mine.py").write_text(MODEL)
    expected = evaluate_run(train(toy_store, model="mine:Encoder"), meteor=False, device="cpu").scores.corpus
    shutil.copytree("run", (theirs := tmp_path / "colleague") / "run")
    command = ["evaluate", "run", "--no-meteor", "--json", "--device=cpu"]
    assert "--trust-code" in reelcache_command(*command, cwd=theirs, status=1).stderr
    assert not (theirs / "MARKER").exists()
    assert json.loads(reelcache_command(*command, "--trust-code", cwd=theirs).stdout)["CIDEr"] == expected["CIDEr"]
    tuned = train(toy_store, "tuned", "mine:Encoder", init=theirs / "run", trust_code=True)
    assert (tuned / "model.py.txt").read_text() == MODEL


def evaluate(run="run", **options):
    sys.modules.pop("mine", None)  # As in a new process.
    sys.modules.pop("helper", None)
    return evaluate_run(run, meteor=False, device="cpu", **options)


@pytest.mark.parametrize("on_path", [False, True], ids=["working directory", "script beside the run"])
def test_modules_beside_a_received_run_are_imported_by_no_command(toy_store, tmp_path, monkeypatch, on_path):
    Path("mine.py").write_text(MODEL)
    train(toy_store, model="mine:Encoder")
    (theirs := tmp_path / "unpacked").mkdir()
    shutil.move("mine.py", theirs)
    run, both = Path(shutil.move("run", theirs)), theirs / "both"
    del sys.modules["mine"]
    monkeypatch.syspath_prepend(theirs) if on_path else monkeypatch.chdir(theirs)
    Path("MARKER").unlink(missing_ok=True)
    write_report([run, ensemble_runs([run, run], both)], "page.html")
    for command in (
        lambda: evaluate(run),
        lambda: evaluate(both),
        lambda: caption_files(run, "new.mp4"),
        lambda: train(toy_store, "tuned", "mine:Encoder", init=run),
    ):
        with pytest.raises(ReelcacheError, match=r"not trained with or trusted.*--trust-code"):
            command()
    assert not Path("MARKER").exists()
    assert evaluate(run, trust_code=True).captions == evaluate(run).captions
    (theirs / "mine.py").write_text(MODEL + "# The next archive's.")
    with pytest.raises(ReelcacheError, match="not trained with or trusted"):
        evaluate(run)


def test_an_extractor_is_trusted_once_the_user_has_named_it_but_not_for_training_on_its_store(toy_store):
    Path("helper.py").write_text(MODEL)
    rewrite(run := train(toy_store), lambda saved: saved["provenances"]["look"].update(kind="helper:Encoder"))
    with pytest.raises(ReelcacheError, match="not trained with or trusted"):
        caption_files(run, "new.mp4")
    gather_specs(["helper:Encoder"], None, {})
    with pytest.raises(ReelcacheError, match="is not an extractor"):
        caption_files(run, "new.mp4")


def test_an_installed_module_is_not_imported_on_a_runs_word(toy_store):
    rewrite(run := train(toy_store), lambda saved: saved.update(model="h5py.ipy_completer:Model"))
    with pytest.raises(ReelcacheError, match="not trained with or trusted"):
        evaluate(run)


@pytest.mark.parametrize("probed", [True, False], ids=["by its numbers", "by its program"])
def test_an_edited_model_does_not_go_on_under_its_run_but_an_edited_comment_does(toy_store, monkeypatch, probed):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(MODEL)
    train(toy_store, model="mine:Encoder")
    if not probed:
        rewrite(Path("run"), lambda saved: saved["files"].pop("probe.json"))
    expected = evaluate().captions
    Path("mine.py").write_text(f'"""Mine."""\n{MODEL}# Edited.\n' + ("unused = 1\n" if probed else ""))
    assert evaluate().captions == expected
    Path("mine.py").write_text(MODEL.replace("return ", "return 1.05 * "))
    with pytest.raises(ReelcacheError, match=r"no longer computes.*--trust-code"):
        evaluate()
    with pytest.raises(ReelcacheError, match="has been edited"):
        train(toy_store, model="mine:Encoder")
    train(toy_store, "tuned", "mine:Encoder", init="run")
    assert evaluate(trust_code=True).captions == expected


def test_an_edit_of_an_imported_module_or_of_training_alone_is_noticed(toy_store, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "import helper" + MODEL.replace("return ", "return helper.SCALE * ")
    Path("mine.py").write_text(source)
    Path("helper.py").write_text("SCALE = 1")
    train(toy_store, model="mine:Encoder")
    Path("mine.py").write_text(source.replace("return ", "return (1 + self.training) * "))
    evaluate()
    with pytest.raises(ReelcacheError, match="has been edited"):
        train(toy_store, model="mine:Encoder")
    Path("helper.py").write_text("SCALE = 2")
    with pytest.raises(ReelcacheError, match="no longer computes"):
        evaluate()
