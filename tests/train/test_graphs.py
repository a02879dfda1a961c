import numpy as np

from reelcache.runs.settings import GraphSettings
from reelcache.train.data.graphs import graph_structure

LEFT, NEAR_LEFT, RIGHT = [0, 0, 0.4, 1], [0.05, 0, 0.45, 1], [0.6, 0, 1, 1]
ITEM = {
    "times": np.arange(4.0),
    "boxes": np.array([LEFT, RIGHT, RIGHT, NEAR_LEFT, LEFT, LEFT, RIGHT]),
    "labels": np.array([1, 2, 3, 1, 2, 1, 2]),
    "box_frames": np.array([0, 0, 0, 1, 1, 3, 3]),
    "triplets": np.array([[0, 5, 1], [0, 6, 2], [3, 7, 4], [5, 8, 6]]),
    "triplet_scores": np.array([0.9, 0.2, 0.5, 0.5]),
}


def pairs(edges):
    assert sorted(edges.tolist()) == sorted(edges[:, ::-1].tolist())
    return sorted(edge for edge in edges.tolist() if edge[0] < edge[1])


def test_predicates_are_nodes_and_only_the_same_object_in_the_next_frame_is_linked():
    graph = graph_structure(ITEM, 10, GraphSettings(triplets=1, lone_objects=False))
    assert graph["labels"].tolist() == [1, 2, 1, 2, 1, 2, 15, 17, 18]
    assert graph["node_frames"].tolist() == [0, 0, 1, 1, 3, 3, 0, 1, 3]
    assert pairs(graph["edges"]) == [[0, 6], [1, 6], [2, 7], [3, 7], [4, 8], [5, 8]]
    assert pairs(graph["links"]) == [[0, 2]]


def test_an_object_in_no_triplet_is_a_node_and_is_linked_to_the_next_frame():
    alone = {key: ITEM[key][[0, 3]] for key in ("boxes", "labels", "box_frames")}
    item = ITEM | alone | {"triplets": np.empty((0, 3), int), "triplet_scores": np.empty(0)}
    graph = graph_structure(item, 10, GraphSettings())
    assert (graph["labels"].tolist(), pairs(graph["edges"]), pairs(graph["links"])) == ([1, 1], [], [[0, 1]])
    graph = graph_structure(ITEM, 10, GraphSettings(triplets=1))
    assert graph["labels"].tolist() == [1, 2, 3, 1, 2, 1, 2, 15, 17, 18]
    assert pairs(graph["edges"]) == [[0, 7], [1, 7], [3, 8], [4, 8], [5, 9], [6, 9]]


def test_without_predicates_objects_are_joined_directly():
    graph = graph_structure(ITEM, 10, GraphSettings(predicates=False))
    assert graph["labels"].tolist() == ITEM["labels"].tolist()
    assert pairs(graph["edges"]) == [[0, 1], [0, 2], [3, 4], [5, 6]]
