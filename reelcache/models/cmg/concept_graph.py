"""CMG's meta concept graph encoder (eq. 7 to 9), and the attention LSTM that Table III compares it with."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.cmg.scene_graph import GRAPH_WIDTH
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import GraphSettings

_READING_STEPS = 3


def nearest_neighbours(nodes: Tensor, mask: Tensor, count: int) -> Tensor:
    """Eq. 7: the adjacency (B, L, L) from each real node to its ``count`` nearest others, or to all if fewer."""
    nodes = nodes.detach()
    # Squared distances, less each row's own norm, which does not change its ranking.
    distances = nodes.square().sum(-1)[:, None, :] - 2 * nodes @ nodes.transpose(1, 2)
    allowed = mask[:, :, None] & mask[:, None, :] & ~torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)
    nearest = distances.masked_fill(~allowed, torch.inf).topk(min(count, mask.shape[1]), largest=False).indices
    return torch.zeros_like(distances).scatter_(2, nearest, 1.0) * allowed


class DynamicGraph(nn.Module):
    def __init__(self, width: int, neighbours: int, out_width: int = GRAPH_WIDTH) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.adapt = nn.Linear(2 * width, out_width, bias=False)

    def forward(self, nodes: Tensor, mask: Tensor) -> Tensor:
        """Nodes (B, L, D) to R_meta (B, 256), which is zero for a video with no concept."""
        adjacency = nearest_neighbours(nodes, mask, self.neighbours)
        convolved = self.adapt(torch.cat([nodes, adjacency @ nodes], dim=-1))  # eq. 8
        pooled = convolved.masked_fill(~mask[..., None], -torch.inf).amax(dim=1)  # eq. 9
        return torch.where(mask.any(dim=1, keepdim=True), pooled, 0.0)


class AttentionReader(nn.Module):
    """An LSTM that attends to the set of concepts a few times, with no edges between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell, self.query = nn.LSTMCell(width, GRAPH_WIDTH), nn.Linear(GRAPH_WIDTH, width)

    def forward(self, nodes: Tensor, mask: Tensor) -> Tensor:
        hidden = cell = nodes.new_zeros(len(nodes), GRAPH_WIDTH)
        for _ in range(_READING_STEPS):
            scores = (nodes @ self.query(hidden)[..., None])[..., 0] / nodes.shape[-1] ** 0.5
            weights = scores.masked_fill(~mask, -1e9).softmax(dim=1)
            hidden, cell = self.cell((weights[:, None] @ nodes)[:, 0], (hidden, cell))
        return hidden * mask.any(dim=1, keepdim=True)


class ConceptEncoder(nn.Module):
    """c_i = v_i + s_i, after each is projected to one width; then R_meta."""

    def __init__(self, entry: ModelInput, settings: GraphSettings) -> None:
        super().__init__()
        width, parts = settings.hidden, settings.concept_parts
        self.visual = nn.Linear(entry.width, width) if parts != "semantic" else None
        self.semantic = nn.Embedding(entry.labels, width) if parts != "visual" else None
        if self.semantic is not None:
            nn.init.normal_(self.semantic.weight, std=0.5)
        self.weighs = settings.concept_scores
        self.pool = DynamicGraph(width, settings.neighbours) if settings.concepts == "graph" else AttentionReader(width)

    def forward(self, concepts: dict[str, Tensor]) -> Tensor:
        """``regions`` (B, L, C), and ``classes``, ``scores`` and ``mask`` (B, L), to (B, 256)."""
        parts = []
        if self.visual is not None:
            regions = concepts["regions"].float()
            parts.append(self.visual(functional.layer_norm(regions, regions.shape[-1:])).relu())
        if self.semantic is not None:
            parts.append(self.semantic(concepts["classes"]).relu())
        nodes = sum(parts) * concepts["scores"][..., None] if self.weighs else sum(parts)
        # Eq. 8 has no normalisation, and its sum over neighbours would otherwise outweigh the context vectors.
        pooled = self.pool(nodes, concepts["mask"])
        return functional.layer_norm(pooled, pooled.shape[-1:])
