"""CMG's scene graph encoders (section III-C): graph attention over frame graphs and over the video graph.

A batch of graphs is ``labels``, ``node_frames`` and ``node_mask`` (B, n); ``edges`` and ``links`` (B, E, 2) as
source and target nodes, each with a mask (B, E); and ``frame_mask`` (B, F). ``edges`` stay within a frame, and
``links`` join adjacent frames.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

GRAPH_WIDTH = 256
_HEADS, _HEAD_WIDTH = 8, 8
_LABEL_WIDTH = 64


class GraphAttention(nn.Module):
    """One GAT layer (Veličković et al. 2018) with joined heads. Every node also attends to itself."""

    def __init__(self, in_width: int, heads: int, head_width: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Linear(in_width, heads * head_width, bias=False)
        self.source = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, head_width)))
        self.target = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, head_width)))
        self.bias = nn.Parameter(torch.zeros(heads * head_width))
        self.dropout = nn.Dropout(dropout)
        nn.init.xavier_uniform_(self.project.weight)

    def forward(self, nodes: Tensor, sources: Tensor, targets: Tensor, real: Tensor) -> Tensor:
        """Nodes (n, in) and edges (E,), of which only the ``real`` count, to (n, heads × head_width)."""
        values = self.project(nodes).unflatten(1, self.source.shape)
        sending, receiving = (values * self.source).sum(-1), (values * self.target).sum(-1)
        own = functional.leaky_relu(sending + receiving, 0.2)
        scores = functional.leaky_relu(sending.index_select(0, sources) + receiving.index_select(0, targets), 0.2)
        scores = scores.masked_fill(~real[:, None], -torch.inf)
        peak = own.detach().scatter_reduce(0, targets[:, None].expand_as(scores), scores.detach(), "amax")
        own, scores = (own - peak).exp(), (scores - peak.index_select(0, targets)).exp()
        total = own.index_add(0, targets, scores)
        messages = self.dropout(scores)[..., None] * values.index_select(0, sources)
        mixed = (self.dropout(own)[..., None] * values).index_add(0, targets, messages)
        return (mixed / total[..., None]).flatten(1) + self.bias


class LabelGraph(nn.Module):
    """A linear layer on one-hot labels, then the paper's two GAT layers: 8 heads of 8, and one of 256."""

    def __init__(self, labels: int, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(labels, _LABEL_WIDTH), nn.Dropout(dropout)
        self.first = GraphAttention(_LABEL_WIDTH, _HEADS, _HEAD_WIDTH, dropout)
        self.second = GraphAttention(_HEADS * _HEAD_WIDTH, 1, GRAPH_WIDTH, dropout)

    def forward(self, labels: Tensor, edges: Tensor, edge_mask: Tensor) -> Tensor:
        """Node features (B, n, 256). The batch is run as one graph with a component per video."""
        videos, count = labels.shape
        # Padding points at different nodes, so that the additions on a GPU do not all queue at one address.
        spread = torch.arange(edges.shape[1], device=edges.device)[:, None] % count
        first_rows = torch.arange(videos, device=edges.device)[:, None, None] * count
        sources, targets = (torch.where(edge_mask[..., None], edges, spread) + first_rows).flatten(0, 1).unbind(1)
        nodes = self.embedding(labels.flatten())
        for layer in (self.first, self.second):
            nodes = functional.elu(layer(self.dropout(nodes), sources, targets, edge_mask.flatten()))
        return nodes.unflatten(0, (videos, count))


class FrameGraphEncoder(nn.Module):
    """R_Gf: the mean node of each frame's graph, a one-layer transformer over the frames, and their mean."""

    def __init__(self, labels: int, dropout: float) -> None:
        super().__init__()
        self.graph = LabelGraph(labels, dropout)
        self.transformer = nn.TransformerEncoderLayer(
            GRAPH_WIDTH, 4, GRAPH_WIDTH, dropout=min(0.2, dropout), batch_first=True
        )

    def forward(self, graphs: dict[str, Tensor]) -> Tensor:
        nodes, real = self.graph(graphs["labels"], graphs["edges"], graphs["edge_mask"]), graphs["frame_mask"]
        numbers = torch.arange(real.shape[1], device=real.device)[:, None]
        frames = _means(nodes, (graphs["node_frames"][:, None] == numbers) & graphs["node_mask"][:, None])
        frames = frames + sinusoids(real.shape[1], GRAPH_WIDTH, device=real.device)
        # A video with no frames attends to its padding rather than to nothing, and is zeroed by the mean.
        frames = self.transformer(frames, src_key_padding_mask=~real & real.any(dim=1, keepdim=True))
        return _means(frames, real[:, None])[:, 0]


class VideoGraphEncoder(nn.Module):
    """R_Gv: the mean node of the graph of all frames and the links between them."""

    def __init__(self, labels: int, dropout: float) -> None:
        super().__init__()
        self.graph = LabelGraph(labels, dropout)

    def forward(self, graphs: dict[str, Tensor]) -> Tensor:
        edges = torch.cat([graphs["edges"], graphs["links"]], dim=1)
        nodes = self.graph(graphs["labels"], edges, torch.cat([graphs["edge_mask"], graphs["link_mask"]], dim=1))
        return _means(nodes, graphs["node_mask"][:, None])[:, 0]


def _means(rows: Tensor, members: Tensor) -> Tensor:
    """The mean of rows (B, n, D) in each group (B, G, n); zero for an empty group."""
    return (members / members.sum(dim=-1, keepdim=True).clamp(min=1)) @ rows


def sinusoids(length: int, width: int, *, device: torch.device) -> Tensor:
    """The position code (length, width) of Vaswani et al. 2017."""
    rates = torch.exp(torch.arange(0, width, 2, device=device) * (-math.log(10_000) / width))
    angles = torch.arange(length, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
