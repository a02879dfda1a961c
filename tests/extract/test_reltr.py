import argparse

import numpy as np
import pytest
import torch
from golden_vectors import (
    assert_exports,
    assert_golden,
    assert_halves,
    built,
    golden_input,
    golden_state,
    hollow_state,
    pixels,
    saved,
)

from reelcache.cache_schema.scene_graphs import to_networkx
from reelcache.errors import ReelcacheError
from reelcache.extract.kinds.graphs import fitted_size
from reelcache.extract.kinds.reltr import Reltr

NAMES = Reltr().labels()
LEFT, NEAR_LEFT, RIGHT = (0.25, 0.5, 0.4, 0.8), (0.26, 0.5, 0.4, 0.8), (0.9, 0.5, 0.4, 0.2)


def test_matches_golden_vectors(tmp_path):
    checkpoint = {"model": golden_state("reltr"), "epoch": 149, "optimizer": {}, "args": argparse.Namespace(lr=1e-4)}
    _, network = built(Reltr(weights=saved(tmp_path, checkpoint)))
    seen = {}
    network.transformer.encoder.register_forward_hook(lambda _, args, out: seen.update(proj=args[0], memory=out))
    image = golden_input(1, 192, 256, 2)[:, :, 0]
    outputs = network.heads(image) | seen
    assert len(outputs) == 9
    for name, values in outputs.items():
        assert_golden(values, f"reltr_{name.replace('entity', 'pred')}")
    assert torch.allclose(network(image)["rel"], outputs["rel_logits"].softmax(dim=2)[..., 1:51])


def test_missing_key_is_named(tmp_path):
    state = hollow_state("reltr")
    del state["so_embed.weight"]
    with pytest.raises(ReelcacheError, match=r"missing: so_embed\.weight\.$"):
        Reltr(weights=saved(tmp_path, {"model": state})).network()


def test_random_network_exports_halves_and_finds_triplets():
    reltr = Reltr(weights="random", size=64)
    network, frames = built(reltr), pixels(2, 30, 40)
    outputs = assert_exports(network, frames)
    item = reltr.finish({key: values.numpy() for key, values in outputs.items()} | {"times": np.arange(2)})
    assert set(item["box_frames"][item["triplets"][:, 0]]) == {0, 1}
    assert len(set(item["labels"])) > 1
    assert_halves(network, frames[:1], outputs)


def outputs_for(*queries):
    """One frame's network outputs, from (subject, its box, predicate, its probability, object, its box)."""
    fields = {name: np.zeros((1, len(queries), width)) for name, width in (("sub", 150), ("rel", 50), ("obj", 150))}
    for row, (subject, _, predicate, probability, object_, _) in enumerate(queries):
        fields["sub"][0, row, NAMES["objects"].index(subject) - 1] = 0.9 - row / 100
        fields["rel"][0, row, NAMES["predicates"].index(predicate) - 1] = probability
        fields["obj"][0, row, NAMES["objects"].index(object_) - 1] = 0.5
    boxes = np.array([(query[1], query[5]) for query in queries])[None]
    return fields | {"sub_boxes": boxes[:, :, 0], "obj_boxes": boxes[:, :, 1], "times": np.zeros(1)}


QUERIES = outputs_for(
    ("man", LEFT, "near", 0.5, "horse", RIGHT),
    ("man", NEAR_LEFT, "riding", 0.8, "horse", RIGHT),
    ("man", NEAR_LEFT, "riding", 0.7, "horse", RIGHT),  # a repeat
    ("man", LEFT, "has", 0.9, "man", NEAR_LEFT),  # a self-loop, once merged
    ("man", LEFT, "wearing", 0.4, "shirt", LEFT),  # the same box with another label
    ("dog", LEFT, "on", 0.2, "bed", RIGHT),  # unsure
)


def sentences(item):
    nodes = to_networkx(item, NAMES).nodes
    return [f"{nodes[s]['label']} {NAMES['predicates'][p]} {nodes[o]['label']}" for s, p, o in item["triplets"]]


def test_triplets_share_merged_objects():
    item = Reltr().finish(QUERIES)
    assert sentences(item) == ["man riding horse", "man near horse", "man wearing shirt"]
    np.testing.assert_allclose(item["boxes"], [[0.05, 0.1, 0.45, 0.9], [0.7, 0.4, 1, 0.6], [0.05, 0.1, 0.45, 0.9]])
    assert item["triplet_scores"][0] == pytest.approx(0.89 * 0.8 * 0.5)


def test_dropped_triplets_take_their_objects_along():
    item = Reltr(max_triplets=1).finish(QUERIES)
    assert (sentences(item), len(item["boxes"])) == (["man riding horse"], 2)


def test_frame_without_sure_triplets_is_empty():
    item = Reltr(threshold=0.95).finish(QUERIES)
    assert (item["boxes"].shape, item["triplets"].shape, item["times"].shape) == ((0, 4), (0, 3), (1,))


@pytest.mark.parametrize(
    ("frame", "expected"),
    [((240, 320), (600, 800)), ((720, 1280), (562, 999)), ((1280, 720), (999, 562)), ((1, 4000), (1, 4000))],
)
def test_frames_are_fitted_as_detectors_do(frame, expected):
    assert fitted_size(*frame, short_side=600, long_side=1000) == expected


@pytest.mark.parametrize("options", [{"size": 8}, {"threshold": 1}, {"merge_iou": 0}, {"max_triplets": 0}])
def test_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        Reltr(**options)
