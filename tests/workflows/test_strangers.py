"""Code that comes with a run is data until the user says otherwise. Each module here only leaves a marker file."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from commands import reelcache_command
from toy_store import SMALL

from reelcache import ReelcacheError, caption_files, evaluate_run, train_captioner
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


def test_a_run_carries_its_models_source_to_a_colleague(toy_store, tmp_path, caplog):
    Path("mine.py").write_text(MODEL)
    expected = evaluate_run(train(toy_store, model="mine:Encoder"), meteor=False, device="cpu").scores.corpus
    Path("mine.py").write_text(MODEL + "# Edited.\n")
    evaluate_run("run", meteor=False, device="cpu")
    assert "mine differs from the file that the run was trained with" in caplog.text
    shutil.copytree("run", (theirs := tmp_path / "colleague") / "run")
    command = ["evaluate", "run", "--no-meteor", "--json", "--device=cpu"]
    assert "--trust-code" in reelcache_command(*command, cwd=theirs, status=1).stderr
    assert not (theirs / "MARKER").exists()
    assert json.loads(reelcache_command(*command, "--trust-code", cwd=theirs).stdout)["CIDEr"] == expected["CIDEr"]
    tuned = train(toy_store, "tuned", "mine:Encoder", init=theirs / "run", trust_code=True)
    assert (tuned / "model.py.txt").read_text() == MODEL
