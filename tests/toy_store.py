"""A tiny store with every type of feature, whose captions can be learnt from any one of them."""

import numpy as np

from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.scene_graphs import FrameGraph, join_frames
from reelcache.cache_schema.store import create_store, open_store
from reelcache.cache_schema.word_vectors import cache_words

ANIMALS = ["cat", "dog", "fish", "bird"]
SMALL = {"hidden": 32, "dropout": 0.1, "learning_rate": 0.01, "epochs": 3, "beam": 2, "max_words": 8}


def provenance(name, type, **labels):
    return Provenance(kind=f"toy-{name}", type=type, settings={}, identity={"reader": "pyav"}, labels=labels)


def animal_of(item_id):
    return ANIMALS[int(item_id[1:]) % 4]


def scene_graphs(random, frames, label):
    graphs = []
    for _ in range(frames):
        triplets = np.array([[0, random.integers(3), 1], [2, random.integers(3), 1]])[: random.integers(3)]
        corners = random.random((3, 2)) * 0.1
        graphs.append(
            FrameGraph(
                boxes=np.hstack([corners, corners + 0.5]),
                labels=np.array([label, 4, 5]),
                scores=np.ones(3),
                triplets=triplets,
                triplet_scores=random.random(len(triplets)),
            )
        )
    return join_frames(np.arange(frames), graphs)


def make_toy_store(path, items=40, splits=("train",) * 3 + ("val", "test"), format="hdf5"):
    """Items vary in their frames; some have no sound, no concept or no triplet. The animal is in one cell of a map."""
    random = np.random.default_rng(0)
    with create_store(path, format=format).writer() as writer:
        writer.declare("look", provenance("look", "vectors"))
        writer.declare("sound", provenance("sound", "vectors"))
        writer.declare("maps", provenance("maps", "maps"))
        writer.declare("found", provenance("found", "concepts", classes=ANIMALS))
        writer.declare(
            "graphs", provenance("graphs", "scene_graph", objects=[*ANIMALS, "a", "b"], predicates=list("xyz"))
        )
        for number in range(items):
            item_id, label, frames, source = f"v{number}", number % 4, 1 + number % 3, Source(hash=str(number))
            times, signal = np.arange(frames, dtype=float), 3 * np.eye(12)[label]
            look = (signal + 0.3 * random.standard_normal((frames, 12))).astype("f4")
            writer.add("look", item_id, {"values": look, "times": times}, source)
            if number % 7:
                writer.add("sound", item_id, {"values": random.standard_normal((1, 5), "f4")}, source)
            else:
                writer.absent("sound", item_id, source, "no audio")
            maps = 0.3 * random.standard_normal((frames, 12, 3, 3)) + np.eye(12)[11][:, None, None]
            cells = random.integers(9, size=frames)
            maps[np.arange(frames), :, cells // 3, cells % 3] = signal
            writer.add("maps", item_id, {"values": maps.astype("f2"), "times": times, "cells": cells}, source)
            nodes = number % 6
            regions = random.standard_normal((nodes, 12)).astype("f2")
            writer.add("found", item_id, {"values": regions, "classes": np.full(nodes, label, "i4")}, source)
            writer.add("graphs", item_id, scene_graphs(random, frames, label), source)
            captions = (f"A {ANIMALS[label]} is moving.", f"the {ANIMALS[label]} moves around here")[
                : 2 - (number == 1)
            ]
            writer.annotate(item_id, Annotation(captions, splits[number % len(splits)]))
    return path


def add_joint_feature(path, more_words=()):
    """``joint`` is like ``look``, with the words of a text side cached: each animal's lies along its signal."""
    store, random = open_store(path), np.random.default_rng(1)
    with store.writer() as writer:
        made = Provenance(kind="hf:toy", type="vectors", settings={"pool": "joint"}, identity={"reader": "pyav"})
        writer.declare("joint", made)
        for item_id, record in store["look"].records.items():
            writer.add("joint", item_id, store["look"].read(item_id), record.source)
    others = ["a", "the", "is", "moving", "moves", "around", "here", *more_words]
    words = {word: np.eye(12)[4 + random.integers(8)] for word in others} | dict(zip(ANIMALS, np.eye(12), strict=False))
    cache_words(store, "joint", words)
    return path


def hidden_animal(random):
    """A random animal is in each cell, and the marked one is named. Only a look at that cell tells which it is."""
    animals, cell = random.integers(4, size=9), random.integers(9)
    cells = np.eye(12)[animals]
    cells[cell, 8:] += 1
    return cells, cell, ANIMALS[animals[cell]]


def lone_animal(random):
    """One animal among clutter. A veil over all cells hides it in the map's mean, so attention has to find it.

    Some maps have none, so that no animal can be known by the absence of the others.
    """
    label, cell, cells = random.integers(5), random.integers(9), np.eye(12)[random.integers(4, 12, size=9)]
    cells[cell] = np.eye(12)[label] if label < 4 else cells[cell]
    cells[:, :4] += 0.3 * random.random(4)
    return cells, cell, [*ANIMALS, "nothing"][label]


def make_map_store(path, scene, items):
    """Maps of 3 × 3 cells. With the animal first in the caption, an LSTM cannot have read it at an earlier word."""
    random = np.random.default_rng(0)
    with create_store(path).writer() as writer:
        writer.declare("maps", provenance("maps", "maps"))
        for number in range(items):
            cells, cell, word = scene(random)
            maps = (3 * cells + 0.15 * random.standard_normal((9, 12))).T.reshape(1, 12, 3, 3).astype("f2")
            arrays = {"values": maps, "times": np.zeros(1), "cells": np.array([cell])}
            writer.add("maps", f"v{number}", arrays, Source(hash=str(number)))
            split = {0: "val", 1: "test"}.get(number % 10, "train")
            writer.annotate(f"v{number}", Annotation((f"{word} is moving",), split))
    return path
