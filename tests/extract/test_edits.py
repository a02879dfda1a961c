"""An edit to a user's extractor is refused if it changes the numbers, and only then."""

import importlib
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from clips import write_clip
from toy_store import make_toy_store

from reelcache import ReelcacheError, extract_features, open_store
from reelcache.cache_schema.store import create_store
from reelcache.extract.binding import bind_features, spec_of
from reelcache.extract.edits import unedited
from reelcache.extract.registry import Spec

CODE = '''
import numpy as np
from reelcache import Annotations, Extractor, Frames, Stored

class Level(Extractor):
    """The mean level."""

    def input(self):
        return Frames(fps=1, size=(8, 8))

    def prepare(self, rows):
        from edited_helper import scaled  # A comment.

        return scaled(rows.mean(axis=(1, 2)))

    def finish(self, fields):
        return {"values": np.mean(fields["values"], axis=0, keepdims=True)}

class Network(Level):
    def network(self):
        import torch

        class Net(torch.nn.Linear):
            def forward(self, rows):
                return {"values": super().forward(rows.float()).relu()}

        return Net(3, 16)

class Picky(Level):
    def finish(self, fields):
        raise ValueError("no face")

class Derived(Extractor):
    def input(self):
        return Stored(feature="look")

    def prepare(self, rows):
        return rows * 2

class Words(Extractor):
    def input(self):
        return Annotations()

    def finish(self, fields):
        return {"text": np.array([caption.upper() for caption in fields["annotation"].captions])}
'''


@pytest.fixture(autouse=True)
def edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def edit(old="", new=""):
        for name, code in {"edited": CODE, "edited_helper": "def scaled(levels):\n    return levels / 255\n"}.items():
            Path(f"{name}.py").write_text(code.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    edit()
    yield edit
    edit()


def checked(spec, store=None):
    stored = {name: store[name].provenance for name in store or ()}
    return unedited(bind_features([spec], reader="pyav", stored=stored)[0], store)


@pytest.mark.parametrize(
    ("kind", "old", "new", "refusal"),
    [
        ("Level", "A comment.", "Another.", None),
        ("Level", "The mean level.", "The level.", None),
        ("Level", "levels / 255", "levels * (1 / 255)", None),
        ("Level", "rows * 2", "rows * 3", None),
        ("Level", "levels / 255", "levels / 256", "other numbers"),
        ("Level", "np.mean(", "np.median(", "other numbers"),
        ("Level", "axis=(1, 2)", "axis=(1, 2, 9)", "other numbers"),
        ("Network", ".relu()", ".clamp(min=0)", None),
        ("Network", ".relu()", ".tanh()", "other numbers"),
        ("Picky", "A comment.", "Another.", None),
        ("Picky", "rows * 2", "rows * 3", None),
        ("Picky", "no face", "no faces", "cannot show"),
        ("Derived", "rows * 2", "rows + rows", None),
        ("Derived", "rows * 2", "rows * 3", "other numbers"),
        ("Words", "caption.upper()", "str.upper(caption)", None),
        ("Words", "caption.upper()", "caption.title()", "other numbers"),
    ],
)
def test_a_run_refuses_an_edit_that_changes_the_numbers(tmp_path, edit, kind, old, new, refusal):
    store = open_store(make_toy_store(tmp_path, items=4)) if kind == "Derived" else None
    begun = checked(Spec.parse(f"f=edited:{kind}"), store).provenance.for_sharing()
    edit(old, new)
    if refusal:
        with pytest.raises(ReelcacheError, match=f"edited:{kind} has been edited.*{refusal}"):
            checked(spec_of("f", begun, None), store)
    else:
        assert checked(spec_of("f", begun, None), store).provenance.fingerprint == begun.fingerprint


@pytest.mark.parametrize("trouble", ["__import__('os')._exit(1)", "__import__('time').sleep(600)"])
def test_a_step_that_crashes_or_hangs_on_made_up_rows_stops_nothing(edit, monkeypatch, trouble):
    monkeypatch.setattr("reelcache.extract.edits._PREPARE_SECONDS", 1)
    edit("levels / 255", trouble)
    assert not checked(Spec.parse("f=edited:Level")).provenance.notes["code"].get("output")


@pytest.mark.parametrize("begun_without_a_note", [False, True])
def test_a_store_never_gets_the_new_numbers_beside_the_old(edit, begun_without_a_note):
    if begun_without_a_note:
        with create_store("store").writer() as writer:
            writer.declare("f", replace(checked(Spec.parse("f=edited:Level")).provenance, notes={"spec": "f"}))
    extract_features(write_clip("a.mp4"), "store", "f=edited:Level")
    edit("levels / 255", "levels / 25")
    with pytest.raises(ReelcacheError, match="reelcache remove STORE --feature f"):
        extract_features(write_clip("b.mp4", range(30)), "store", "f=edited:Level")
    assert open_store("store")["f"].ids == ["a"]
