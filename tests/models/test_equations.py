"""The CMG paper's equations, against worked examples and independent implementations."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from reelcache.models.cmg.concept_attention import ConceptAttention, cross_modal_loss, pseudo_masks
from reelcache.models.cmg.concept_graph import ConceptEncoder, DynamicGraph, nearest_neighbours
from reelcache.models.cmg.localizer import Localizer, multi_label_loss, region_vectors, shifted
from reelcache.models.cmg.scene_graph import GraphAttention
from reelcache.models.cmg.standardiser import Standardiser
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import GraphSettings
from reelcache.train.concepts.attention import meta_loss
from reelcache.train.concepts.settings import ConceptSettings


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def by_the_paper(model, cells, words):
    """Eq. 1 to 3 for one caption, written out with nn.LSTMCell."""
    cell = nn.LSTMCell(model.input_gates.in_features, 8)
    cell.weight_ih, cell.bias_ih, cell.weight_hh = (
        model.input_gates.weight,
        model.input_gates.bias,
        model.hidden_gates.weight,
    )
    nn.init.zeros_(cell.bias_hh)
    v = (cells - cells.mean(1, keepdim=True)) / (cells.var(1, keepdim=True, correction=0) + 1e-5).sqrt()
    state, steps = model.initial(v.mean(0)).chunk(2), []
    for word in words:
        alpha = torch.stack(
            [model.score(torch.relu(model.visual(row) + model.query(state[0])))[0] for row in v]
        ).softmax(0)
        state = cell(torch.cat([model.embedding.weight[word], alpha @ v]), state)
        steps.append((alpha, state[0], model.output(state[0]).softmax(0)))
    return v, steps


def test_eq_1_and_2_attention_and_state():
    model, cells = ConceptAttention(6, 9, hidden=8, dropout=0), torch.randn(2, 5, 6)
    words = torch.randint(9, (4, 2, 3))
    reading = model.read(model.encode({"maps": {"cells": cells}}), words)
    for step, (alpha, hidden, _) in enumerate(by_the_paper(model, cells[1], words[:, 1, 2])[1]):
        torch.testing.assert_close(reading.attention[step, 1, 2], alpha)
        torch.testing.assert_close(reading.hidden[step, 1, 2], hidden)


def test_eq_3_4_and_6_word_loss_plus_weighted_alignment():
    model, cells = ConceptAttention(6, 9, hidden=8, dropout=0), torch.randn(2, 5, 6)
    captions = [[4, 5, 6, 0], [7, 0]]
    losses, videos, sentences = [], [], []
    for row, caption in enumerate(captions):
        v, steps = by_the_paper(model, cells[row], [1, *caption[:-1]])
        losses += [-p[word].log() for (_, _, p), word in zip(steps, caption, strict=True)]
        videos.append(model.align_video(v.mean(0)))
        sentences.append(model.align_sentence(steps[-1][1]))
    expected = torch.stack(losses).mean() + 0.5 * cross_modal_loss(
        torch.stack(videos), torch.stack(sentences), margin=0.3
    )
    batch = {
        "videos": {"maps": {"cells": cells}},
        "words": torch.tensor([[1, 4, 5, 6], [1, 7, 0, 0]]).T,
        "targets": torch.tensor([[4, 5, 6, 0], [7, 0, 0, 0]]).T,
    }
    torch.testing.assert_close(meta_loss(model, batch, settings=ConceptSettings())[0], expected)


def test_eq_5_takes_the_hardest_negative_in_both_directions():
    videos, sentences = torch.tensor([[0.0], [1.0], [5.0]]), torch.tensor([[0.8], [1.0], [5.0]])
    # Video 0: 0.8 - 1.0 + 0.3. Video 1: 0 - 0.2 + 0.3. Sentence 0: 0.8 - 0.2 + 0.3. The rest are beyond the margin.
    assert cross_modal_loss(videos, sentences, margin=0.3).item() == pytest.approx((0.1 + 0.1 + 0.9) / 3, abs=1e-5)


def test_pseudo_masks_keep_what_reaches_80_of_255_and_nothing_of_a_flat_map():
    attention = torch.tensor([[10.0, 89, 91, 265], [1, 1, 1, 1]]) / 1000
    assert pseudo_masks(attention, threshold=80).tolist() == [[False, False, True, True], [False] * 4]


def test_multi_label_loss_weighs_positives():
    logits, masks = torch.tensor([[0.0, math.log(3)]]), torch.tensor([[1, 0]])
    assert multi_label_loss(logits, masks, positive_weight=2).item() == pytest.approx(
        (2 * math.log(2) + math.log(4)) / 2
    )


def test_region_vector_is_the_weighted_mean_of_the_cells_over_the_threshold():
    maps, probabilities = torch.tensor([[[[1.0, 4.0, 100.0]]]]), torch.tensor([[[[0.4, 0.8, 0.2]], [[0.1, 0.1, 0.1]]]])
    assert region_vectors(maps, probabilities, threshold=0.3).flatten().tolist() == pytest.approx([3.0, 0.0])


def test_a_shift_moves_a_mask_up_and_to_the_left():
    mask = torch.tensor([[[[0.0, 0, 0], [0, 16, 0], [0, 0, 0]]]])
    assert shifted(mask, 0.25)[0, 0].tolist() == [[1, 3, 0], [3, 9, 0], [0, 0, 0]]


def test_localizer_trains_on_one_frame_and_keeps_the_map_size():
    assert Localizer(channels=6, classes=3, width=8)(torch.randn(1, 6, 5, 7)).shape == (1, 3, 5, 7)


def test_eq_7_neighbours_are_the_nearest_other_real_nodes():
    from sklearn.neighbors import kneighbors_graph

    nodes, mask = torch.randn(2, 9, 4), torch.arange(9) < torch.tensor([[7], [2]])
    found = nearest_neighbours(nodes, mask, 3).numpy()
    np.testing.assert_array_equal(found[0, :7, :7], kneighbors_graph(nodes[0, :7].numpy(), 3).toarray())
    assert found[0].sum() == 21
    assert np.argwhere(found[1]).tolist() == [[0, 1], [1, 0]]


def test_eq_8_and_9_worked_example():
    graph = DynamicGraph(1, neighbours=1, out_width=2)
    graph.adapt.weight.data = torch.tensor([[1.0, 10.0], [-1.0, -1.0]])
    nodes = torch.tensor([[1.0, 2.0, 7.0, 0.0]] * 2)[..., None]
    mask = torch.tensor([[True, True, True, False], [False] * 4])
    # [X, AX] has the rows (1, 2), (2, 1) and (7, 2), which give (21, -3), (12, -3) and (27, -9).
    assert graph(nodes, mask).tolist() == [[27, -3], [0, 0]]


@pytest.mark.parametrize("weighs", [True, False])
def test_a_concept_counts_by_its_score(weighs):
    entry = ModelInput(name="found", role="concepts", width=6, labels=4)
    encode = ConceptEncoder(entry, GraphSettings(hidden=8, concept_scores=weighs))
    nodes = {"regions": torch.randn(1, 2, 6).repeat(2, 1, 1), "classes": torch.tensor([[0, 1], [0, 2]])}
    first, second = encode(nodes | {"scores": torch.tensor([[0.9, 0]] * 2), "mask": torch.ones(2, 2, dtype=bool)})
    assert torch.allclose(first, second, atol=1e-6) == weighs


def test_a_full_batch_of_graph_vectors_is_batch_normalised():
    vectors = (5 + torch.randn(8, 3)).requires_grad_()
    found, expected = Standardiser(3)(vectors), nn.BatchNorm1d(3, affine=False)(vectors)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(result[0].sum(), vectors)[0] for result in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [1, 2, 32])
def test_batches_of_any_size_teach_the_moments_of_the_graph_vectors(size):
    standardise, vectors = Standardiser(64), 5 + 0.1 * torch.randn(400, size, 64)
    trained = torch.stack([standardise(batch) for batch in vectors])[-100:]
    for found in (trained, standardise.eval()(vectors.flatten(0, 1))):
        assert (found.mean().item(), found.std().item()) == pytest.approx((0, 1), abs=0.15)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("heads", "width"), [(8, 8), (1, 256)])
def test_graph_attention_equals_torch_geometric(heads, width, monkeypatch):
    if not hasattr(torch.jit, "script"):  # torch_geometric compiles some classes on import, and none is used here.
        monkeypatch.setattr(torch.jit, "script", lambda code: code, raising=False)
    from torch_geometric.nn import GATConv

    ours, theirs = GraphAttention(5, heads, width, dropout=0), GATConv(5, width, heads=heads)
    nn.init.normal_(ours.bias)
    theirs.lin.weight, theirs.bias = ours.project.weight, ours.bias
    theirs.att_src.data, theirs.att_dst.data = ours.source.data[None], ours.target.data[None]
    nodes = torch.randn(6, 5, requires_grad=True)
    edges, real = torch.tensor([[0, 1, 1, 2, 4, 3], [1, 0, 2, 1, 1, 0]]), torch.tensor([True] * 5 + [False])
    found, expected = ours(nodes, *edges, real), theirs(nodes, edges[:, :5])
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(result.square().sum(), nodes)[0] for result in (found, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
