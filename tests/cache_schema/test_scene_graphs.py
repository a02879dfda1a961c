import numpy as np
import pytest

from reelcache.cache_schema.scene_graphs import FrameGraph, join_frames, to_networkx

LABELS = {"objects": ["man", "horse", "hat"], "predicates": ["riding", "near"]}


def frame(labels, triplets, scores):
    return FrameGraph(
        boxes=np.tile([-0.1, 0.25, 0.5, 1.2], (len(labels), 1)),
        labels=np.array(labels),
        scores=np.full(len(labels), 0.5),
        triplets=np.array(triplets, int).reshape(-1, 3),
        triplet_scores=np.array(scores),
    )


@pytest.fixture
def item():
    graphs = [frame([0, 1], [0, 1, 1, 0, 0, 1], [0.25, 0.5]), frame([], [], []), frame([2, 0, 1], [1, 1, 0], [0.75])]
    return join_frames(np.array([0, 1, 2.5]), graphs)


def test_triplets_point_into_all_boxes_and_fall_within_a_frame(item):
    assert item["box_frames"].tolist() == [0, 0, 2, 2, 2]
    assert item["triplets"].tolist() == [[0, 0, 1], [0, 1, 1], [3, 1, 2]]
    assert item["triplet_scores"].tolist() == [0.5, 0.25, 0.75]
    assert [values.dtype.str[1:] for values in item.values()] == ["f8", "f4", "i4", "f4", "i4", "i4", "f4"]


def test_networkx_keeps_parallel_edges_and_lone_objects(item):
    graph = to_networkx(item, LABELS)
    assert list(graph.edges(data="label")) == [(0, 1, "riding"), (0, 1, "near"), (3, 2, "near")]
    assert graph.nodes[4] == {"label": "horse", "score": 0.5, "box": (0, 0.25, 0.5, 1), "frame": 2, "time": 2.5}


def test_networkx_of_one_frame(item):
    assert [list(to_networkx(item, LABELS, frame=index)) for index in range(3)] == [[0, 1], [], [2, 3, 4]]
    with pytest.raises(IndexError, match="frame=3 is outside this item's 3 frames"):
        to_networkx(item, LABELS, frame=3)
