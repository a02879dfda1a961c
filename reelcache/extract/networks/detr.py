"""DETR with a ResNet-50 (Carion et al. 2020), which loads the checkpoints of the transformers library."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from reelcache.extract.networks.detection import (
    DEPTH,
    WIDTH,
    Attention,
    Encoder,
    EncoderLayer,
    Perceptron,
    resnet50,
    to_tokens,
)

_RENAMED = {
    "model.backbone.conv_encoder.model.": "backbone.",
    "model.decoder.layers.": "decoder.",
    "model.decoder.layernorm.": "decoder_norm.",
    "model.": "",
    "self_attn_layer_norm": "norm1",
    "final_layer_norm": "norm2",
    ".fc1.": ".linear1.",
    ".fc2.": ".linear2.",
}


def own_keys(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename transformers' keys to ours, and stack each attention's three projections."""
    renamed = {}
    for key, value in state.items():
        for theirs, ours in _RENAMED.items():
            key = key.replace(theirs, ours)
        renamed[key] = value
    for key in [key for key in renamed if ".q_proj." in key]:
        parts = [key.replace("q_proj", name) for name in ("q_proj", "k_proj", "v_proj")]
        if all(part in renamed for part in parts):
            renamed[key.replace("q_proj.", "in_proj_")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


class DecoderLayer(EncoderLayer):
    """An encoder layer that also attends to the image, before its feed-forward step."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder_attn = Attention()
        self.encoder_attn_layer_norm = nn.LayerNorm(WIDTH)

    def forward(self, state: Tensor, queries: Tensor, keys: Tensor, memory: Tensor) -> Tensor:  # type: ignore[override]
        placed = state + queries
        state = self.norm1(state + self.self_attn(placed, placed, state))
        state = self.encoder_attn_layer_norm(state + self.encoder_attn(state + queries, keys, memory))
        return self.norm2(state + self.linear2(self.linear1(state).relu()))


class DetrNetwork(nn.Module):
    """Map prepared images to ``probabilities`` (N, queries, classes) and ``boxes`` (N, queries, 4).

    A box is centre x, centre y, width and height as fractions. What the classes leave of 1 is "no object".
    """

    def __init__(self, *, classes: int, queries: int) -> None:
        super().__init__()
        self.backbone = resnet50()
        self.input_projection = nn.Conv2d(2048, WIDTH, 1)
        self.encoder = Encoder()
        self.query_position_embeddings = nn.Embedding(queries, WIDTH)
        self.decoder = nn.ModuleList(DecoderLayer() for _ in range(DEPTH))
        self.decoder_norm = nn.LayerNorm(WIDTH)
        self.class_labels_classifier = nn.Linear(WIDTH, classes + 1)
        self.bbox_predictor = Perceptron(WIDTH, WIDTH, WIDTH, 4)
        # Untrained queries differ only in where they attend, so they must be large to differ at all.
        nn.init.normal_(self.query_position_embeddings.weight, std=16)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        tokens, positions = to_tokens(self.input_projection(self.backbone(images)))
        memory = self.encoder(tokens, positions)
        keys = memory + positions
        queries = self.query_position_embeddings.weight.expand(images.shape[0], -1, -1)
        state = torch.zeros_like(queries)
        for layer in self.decoder:
            state = layer(state, queries, keys, memory)
        state = self.decoder_norm(state)
        return {
            "probabilities": self.class_labels_classifier(state).float().softmax(dim=2)[..., :-1],
            "boxes": self.bbox_predictor(state).float().sigmoid(),
        }
