"""The default source of pseudo masks, and the scores that it gives to concepts."""

import json

import numpy as np
import pytest
import torch
from pretend_gpu import pretend_gpu
from toy_store import ANIMALS, make_map_store, make_toy_store

from reelcache import ReelcacheError, extract_features, open_store, train_concepts
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store
from reelcache.train.concepts.tagging import mean_average_precision

BRIEF = {"localizer_width": 8, "localizer_epochs": 1}


@pytest.fixture
def learn(tmp_path):
    """Trains into ``tmp_path / out``, and gives the stages that had work to do."""
    (classes := tmp_path / "animals.txt").write_text("\n".join(ANIMALS))

    def run(store, out="out", device="cpu", **settings):
        tasks = set()
        options = {"classes": classes, "settings": BRIEF | settings, "device": device}
        train_concepts(store, tmp_path / out, **options, progress=lambda task, *_: tasks.add(task.split()[0]))
        return tasks

    return run


def concepts_of(store, localizer, name="concepts", device="cpu"):
    assert not extract_features([], store, f"{name}=concepts,weights={localizer}", device=device).failures
    return open_store(store)[name]


def two_animals(random):
    """The first animal is in the returned cell and the second in the one opposite, among clutter."""
    pair, cell, cells = random.permutation(4)[:2], random.choice([0, 1, 2, 3, 5, 6, 7, 8]), np.eye(12)[4:][[0] * 9]
    cells[[cell, 8 - cell]] = np.eye(12)[pair]
    return cells, cell, " and ".join(ANIMALS[number] for number in pair)


def test_two_named_animals_are_found_each_in_its_own_cell(tmp_path, learn, seed):
    path = make_map_store(tmp_path / "store", two_animals, 150)
    learn(path, localizer_width=32, localizer_rate=0.01, localizer_epochs=6, seed=seed)
    concepts, store, exact, strays = concepts_of(path, tmp_path / "out"), open_store(path), [], []
    for item_id, note in store.annotations().items():
        pair, cell = (
            [ANIMALS.index(word) for word in note.captions[0].split()[:3:2]],
            store["maps"][item_id]["cells"][0],
        )
        found = concepts[item_id]
        assert found["masks"][0, pair].reshape(2, 9).argmax(axis=1).tolist() == [cell, 8 - cell]
        assert found["scores"] == pytest.approx(found["masks"][0, found["classes"]].max(axis=(1, 2)) / 255, abs=0.002)
        exact.append(found["classes"].tolist() == sorted(pair))
        if note.split == "train":
            marked = store["pseudo_masks"][item_id]["values"].reshape(4, 9)
            assert marked[pair, [cell, 8 - cell]].all() and marked[pair].sum() == marked.sum()
            strays.append(marked.sum() - 2)
    assert np.mean(exact) >= 0.9  # A map's mean is noisy. Chance is 1 in 6.
    assert np.mean(strays) < 1  # Of the 16 other cells of the two masks.


@pytest.mark.parametrize(("folds", "low", "high"), [(1, 0.9, 1), (5, 0, 0.5)])
def test_the_concepts_of_training_videos_do_not_give_their_captions_away(
    toy_store, tmp_path, learn, seed, folds, low, high
):
    """The maps are noise, so only a memory of the captions beats chance, which is a quarter."""
    path, random = tmp_path / "store", np.random.default_rng(seed)
    with create_store(path).writer() as writer:
        writer.declare("maps", open_store(toy_store)["maps"].provenance)
        for number in range(80):
            maps = random.standard_normal((1, 512, 1, 1)) + 0.1 * random.standard_normal((2, 512, 2, 2))
            writer.add("maps", f"v{number}", {"values": maps.astype("f2"), "times": np.arange(2.0)}, Source(hash="0"))
            writer.annotate(f"v{number}", Annotation((f"a {ANIMALS[number % 4]}",), "train"))
    learn(path, folds=folds, tagger_epochs=5, seed=seed)
    concepts = concepts_of(path, tmp_path / "out")
    right = [concepts[f"v{number}"]["masks"].max(axis=(0, 2, 3)).argmax() == number % 4 for number in range(80)]
    assert low <= np.mean(right) <= high


def test_a_folder_keeps_its_source_of_masks_and_redoes_only_what_changed(tmp_path, learn):
    store = make_toy_store(tmp_path / "store", items=10)
    assert learn(store, tagger_epochs=2) == {"tagger", "pseudo", "localizer"}
    assert learn(store, tagger_epochs=2) == set()
    assert learn(store, tagger_epochs=2, mask_threshold=200) == {"pseudo", "localizer"}
    assert learn(store, "paper", mask_source="attention", attention_epochs=1, hidden=8) == {
        "attention",
        "pseudo",
        "localizer",
    }
    description = json.loads((tmp_path / "paper" / "localizer.json").read_text())
    assert description["format"] == 1 and "tagger" not in description

    class Begun(Exception):
        pass

    def stop(task, *_):
        raise Begun(task)

    with pytest.raises(ReelcacheError, match="was trained with mask_source=attention"):
        train_concepts(store, tmp_path / "paper", device="cpu", progress=stop)
    with pytest.raises(Begun, match="attention epoch 1"):
        train_concepts(store, tmp_path / "paper", settings={"mask_source": "attention"}, device="cpu", progress=stop)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": 8}, "no use for hidden.*mask_source=attention"),
        ({"mask_source": "attention", "folds": 2}, "no use for folds.*mask_source=activations"),
    ],
)
def test_a_setting_of_the_other_source_of_masks_is_refused(toy_store, tmp_path, learn, settings, message):
    with pytest.raises(ReelcacheError, match=message):
        learn(toy_store, **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="only the pretend GPU has a CPU's random numbers")
def test_a_gpu_gives_the_concepts_of_a_cpu(tmp_path, learn):
    store = make_toy_store(tmp_path / "store", items=10)
    learn(store, "cpu", tagger_epochs=2)
    expected = concepts_of(store, tmp_path / "cpu", "on_cpu")
    with pretend_gpu() as counts:
        learn(store, "gpu", "cuda", tagger_epochs=2)
        found = concepts_of(store, tmp_path / "gpu", "on_gpu", "cuda")
        assert counts["replays"] > counts["captures"] > 0
    for item_id in ("v1", "v4"):
        peaks = [feature[item_id]["masks"].max(axis=(2, 3)) for feature in (found, expected)]
        np.testing.assert_allclose(*peaks, atol=1)


def test_mean_average_precision_passes_over_a_class_that_is_never_named():
    scores, named = torch.tensor([[3.0, 1, 0], [2, 2, 0], [1, 3, 0]]), torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, 0, 0]])
    assert mean_average_precision(scores, named) == pytest.approx(((1 + 2 / 3) / 2 + 1 / 2) / 2)
