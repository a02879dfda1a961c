import importlib.util
import shutil
import sys

import numpy as np
import pytest
from toy_store import ANIMALS, SMALL, lone_animal, make_map_store, make_toy_store

from reelcache.cache_schema.maintenance.pack import pack_stores
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError
from reelcache.extract.extraction import extract_features
from reelcache.train.concepts.classes import SHIPPED_SYNONYMS, head_nouns, read_classes, read_groups, top_classes
from reelcache.train.concepts.stages import train_concepts
from reelcache.workflows.training import train_captioner

SETTINGS = {"hidden": 32, "dropout": 0, "attention_rate": 0.01, "attention_epochs": 20, "frames": 2}
SETTINGS |= {"mask_source": "attention", "localizer_width": 16, "localizer_rate": 0.01, "localizer_epochs": 20}
needs_spacy = pytest.mark.skipif(
    not importlib.util.find_spec("en_core_web_sm"), reason="spaCy's model is not installed"
)


def learn(store, out, device="cpu", classes=None, **settings):
    tasks = set()
    train_concepts(
        store,
        out,
        classes=classes,
        settings=SETTINGS | settings,
        device=device,
        progress=lambda task, *_: tasks.add(task),
    )
    return {task.split()[0] for task in tasks}


@pytest.fixture
def animals(tmp_path):
    (tmp_path / "animals.txt").write_text("\n".join(ANIMALS))
    return tmp_path / "animals.txt"


def test_the_localizer_finds_the_named_cell_of_held_out_items_from_captions_alone(tmp_path, animals, real_device, seed):
    path = make_map_store(tmp_path / "store", lone_animal, 400)
    settings = {"hidden": 64, "attention_rate": 0.003, "attention_batch": 25, "frames": 1, "localizer_epochs": 8}
    settings["alignment"] = 0  # With five distinct captions, a batch has no true negatives for that loss.
    learn(path, tmp_path / "out", real_device, animals, seed=seed, **settings)
    assert not extract_features([], path, f"concepts,weights={tmp_path / 'out'}", device=real_device).failures
    store, hits = open_store(path), []
    for item_id, note in store.annotations().items():
        if note.split == "test" and (animal := note.captions[0].split()[0]) in ANIMALS:
            found, cell = store["concepts"][item_id], store["maps"][item_id]["cells"][0]
            hits.append(found["masks"][0, ANIMALS.index(animal)].argmax() == cell)
            assert len(found["values"]) == len(found["classes"]) == (found["masks"].max(axis=(2, 3)) >= 77).sum()
    assert len(hits) > 25 and np.mean(hits) >= 0.95  # Chance is 1 in 9.


def test_only_stages_whose_inputs_changed_are_redone(tmp_path, animals):
    store, out = make_toy_store(tmp_path / "store"), tmp_path / "out"
    short = {"attention_epochs": 2, "localizer_epochs": 2}
    assert learn(store, out, classes=animals, **short) == {"attention", "pseudo", "localizer"}
    weights = (out / "localizer.safetensors").read_bytes()
    assert learn(store, out, **short) == set()
    assert (out / "localizer.safetensors").read_bytes() == weights
    assert learn(store, out, **short, positive_weight=3) == {"localizer"}
    (out / "classes.txt").write_text("pet: cat, dog\nbird\n")
    assert learn(store, out, **short) == {"pseudo", "localizer"}
    assert open_store(store)["pseudo_masks"]["v2"]["values"].shape == (3, 2, 3, 3)
    assert learn(store, out, **short, grid=5, mask_scaling="frame", coverage=1) == {"attention", "pseudo", "localizer"}


def test_masks_that_another_run_left_meanwhile_are_replaced(tmp_path, animals):
    store, short = make_toy_store(tmp_path / "store"), {"attention_epochs": 1, "localizer_epochs": 1}

    def interlope(*_):
        if not (tmp_path / "other").exists():
            learn(store, tmp_path / "other", classes=animals, seed=1, **short)

    train_concepts(store, tmp_path / "out", classes=animals, settings=SETTINGS | short, progress=interlope)
    assert open_store(store)["pseudo_masks"].provenance.settings["seed"] == 0


def test_concepts_go_stale_with_their_maps_and_their_localizer_reaches_a_run_through_a_pack(tmp_path, animals):
    path, out, run = make_toy_store(tmp_path / "store"), tmp_path / "out", tmp_path / "run"
    pack_stores([path], tmp_path / "before.h5")
    learn(tmp_path / "before.h5", out, classes=animals, attention_epochs=1, localizer_epochs=1)
    spec, options = (
        f"concepts,weights={out}",
        {"model": "cmg", "features": ["concepts"], "settings": SMALL | {"epochs": 1}},
    )
    assert extract_features([], path, spec, device="cpu").due == {"concepts": 40}
    with (store := open_store(path)).writer() as writer:
        writer.declare("maps", store["maps"].provenance)
        writer.add("maps", "v0", store["maps"]["v3"], Source(hash="0"))
    with pytest.raises(ReelcacheError, match="'concepts' of 'v0' is older than the 'maps'"):
        train_captioner(path, run, **options, device="cpu")
    assert extract_features([], path, spec, device="cpu").due == {"concepts": 1}
    weights = (out / "localizer.safetensors").read_bytes()
    shutil.rmtree(out)
    pack_stores([path], tmp_path / "after.h5", features=["look", "maps", "concepts", "graphs"], splits=["train", "val"])
    assert open_store(tmp_path / "after.h5").features == ["concepts", "graphs", "look", "maps"]
    train_captioner(tmp_path / "after.h5", run, **options, device="cpu")
    assert (run / "weights" / "concepts" / "localizer.safetensors").read_bytes() == weights


@needs_spacy
def test_classes_are_the_commonest_groups_of_head_nouns():
    captions = ["a guy is feeding two dogs in a video", "the man holds a puppy", "men watch a cartoon cat in the video"]
    nouns = head_nouns([caption.split() for caption in captions])
    classes = top_classes(nouns, read_groups(SHIPPED_SYNONYMS), 3)
    assert classes == {"man": ["man", "guy", "men"], "dog": ["dog", "dogs", "puppy"], "cat": ["cat"]}


@needs_spacy
def test_editing_the_synonyms_makes_the_classes_again(tmp_path):
    store, out = make_toy_store(tmp_path / "store"), tmp_path / "out"
    learn(store, out, attention_epochs=1, localizer_epochs=1)
    assert {"cat", "dog"} <= read_classes(out / "classes.txt").keys()
    (out / "synonyms.txt").write_text("pet: cat, dog\n")
    learn(store, out, attention_epochs=1, localizer_epochs=1)
    assert set(read_classes(out / "classes.txt")["pet"]) == {"pet", "cat", "dog"}


def test_a_missing_spacy_or_model_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("reelcache.train.concepts.classes._SPACY_MODEL", "en_not_installed")
    with pytest.raises(ReelcacheError, match="python -m spacy download en_not_installed"):
        head_nouns([["a", "cat"]])
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(ReelcacheError, match=r'pip install "reelcache\[concepts\]"'):
        head_nouns([["a", "cat"]])


def test_a_class_list_reads_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "a.txt").write_bytes('\ufeff# mine\r\n\r\n Man : guy;"men"\r\ndog\tdogs,\r\n'.encode())
    assert read_classes(tmp_path / "a.txt") == {"man": ["man", "guy", "men"], "dog": ["dog", "dogs"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [("cat\nhot dog", "line 2: 'hot dog' is not a single"), ("a: b\nc: b", "belongs to 'a'"), ("", "lists 0")],
)
def test_an_ambiguous_class_list_is_refused(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ReelcacheError, match=message):
        read_classes(tmp_path / "a.txt")
