"""RelTR (Cong et al. 2023), with the parameter names of its public checkpoint."""

import torch
from torch import Tensor, nn

from reelcache.extract.networks.detection import (
    DEPTH,
    HIDDEN,
    WIDTH,
    Attention,
    Encoder,
    Perceptron,
    resnet50,
    to_tokens,
)

# Both counts include column 0, which is background, and a last column for "nothing here".
OBJECT_LOGITS = 152
PREDICATE_LOGITS = 52
ROLES = ("sub", "obj")


class DecoderLayer(nn.ModuleDict):
    """Refines the entities, then the subject and the object of every triplet."""

    def __init__(self) -> None:
        super().__init__()
        self["self_attn_entity"], self["self_attn_so"], self["norm2_so"] = Attention(), Attention(), nn.LayerNorm(WIDTH)
        for role in ("entity", *ROLES):
            self[f"cross_attn_{role}"] = Attention()
            self[f"linear1_{role}"], self[f"linear2_{role}"] = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
            self.update({f"norm{number}_{role}": nn.LayerNorm(WIDTH) for number in (1, 2, 3)})
        for role in ROLES:
            self[f"cross_{role}_entity"] = Attention()

    def _feed_forward(self, role: str, state: Tensor) -> Tensor:
        return self[f"norm3_{role}"](state + self[f"linear2_{role}"](self[f"linear1_{role}"](state).relu()))

    def entities(self, state: Tensor, positions: Tensor, keys: Tensor, memory: Tensor) -> Tensor:
        placed = state + positions
        state = self["norm2_entity"](state + self["self_attn_entity"](placed, placed, state))
        state = self["norm1_entity"](state + self["cross_attn_entity"](state + positions, keys, memory))
        return self._feed_forward("entity", state)

    def couple(self, ends: list[Tensor], positions: Tensor) -> tuple[Tensor, ...]:
        """Let subjects and objects attend to one another."""
        state = torch.cat(ends, dim=1)
        placed = state + positions
        return self["norm2_so"](state + self["self_attn_so"](placed, placed, state)).chunk(2, dim=1)

    def end(self, role: str, state: Tensor, positions: Tensor, keys: Tensor, memory: Tensor, found: Tensor) -> Tensor:
        """Let one end of each triplet attend to the image, then to the entities ``found``."""
        state = self[f"norm1_{role}"](state + self[f"cross_attn_{role}"](state + positions, keys, memory))
        state = self[f"norm2_{role}"](state + self[f"cross_{role}_entity"](state + positions, found, found))
        return self._feed_forward(role, state)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.decoder = nn.ModuleDict({"layers": nn.ModuleList(DecoderLayer() for _ in range(DEPTH))})

    def forward(
        self, maps: Tensor, entity_queries: Tensor, triplet_queries: Tensor, role_queries: Tensor
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """Give the entities, the subjects and objects, and where those last looked (N * 200, 2, h, w)."""
        tokens, positions = to_tokens(maps)
        memory = self.encoder(tokens, positions)
        keys = memory + positions
        entity_positions, entities = entity_queries.expand(maps.shape[0], -1, -1).chunk(2, dim=2)
        triplet_positions, *ends = triplet_queries.expand(maps.shape[0], -1, -1).chunk(3, dim=2)
        role_positions = torch.cat([triplet_positions + role_queries[0], triplet_positions + role_queries[1]], dim=1)
        for layer in self.decoder["layers"]:  # type: ignore[attr-defined]
            entities = layer.entities(entities, entity_positions, keys, memory)
            coupled = dict(zip(ROLES, layer.couple(ends, role_positions), strict=True))
            ends = [layer.end(role, coupled[role], triplet_positions, keys, memory, entities) for role in ROLES]
        looks = [layer[f"cross_attn_{role}"].weights(coupled[role] + triplet_positions, keys) for role in ROLES]
        return entities, ends, torch.stack(looks, dim=2).reshape(-1, 2, int(maps.shape[2]), int(maps.shape[3]))


class ReltrNetwork(nn.Module):
    """Map prepared images to 200 candidate triplets each.

    ``sub``, ``obj`` (N, 200, 150) and ``rel`` (N, 200, 50) are the probabilities of the labels from 1 up.
    ``sub_boxes`` and ``obj_boxes`` (N, 200, 4) are centre x, centre y, width and height as fractions.
    """

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.ModuleList([nn.ModuleDict({"body": resnet50()})])
        self.input_proj = nn.Conv2d(2048, WIDTH, 1)
        self.transformer = Transformer()
        self.entity_embed = nn.Embedding(100, 2 * WIDTH)
        self.triplet_embed = nn.Embedding(200, 3 * WIDTH)
        self.so_embed = nn.Embedding(2, WIDTH)
        for role in ("entity", *ROLES):
            self.add_module(f"{role}_class_embed", nn.Linear(WIDTH, OBJECT_LOGITS))
            self.add_module(f"{role}_bbox_embed", Perceptron(WIDTH, WIDTH, WIDTH, 4))
        self.so_mask_conv = nn.Sequential(
            nn.Upsample(size=(28, 28)),
            nn.Conv2d(2, 64, 3, stride=2, padding=3),
            nn.ReLU(),
            nn.BatchNorm2d(64),
            nn.MaxPool2d(3, stride=2, padding=1),
            nn.Conv2d(64, 32, 3, padding=1),
            nn.ReLU(),
            nn.BatchNorm2d(32),
        )
        self.so_mask_fc = nn.Sequential(nn.Linear(2048, 512), nn.ReLU(), nn.Linear(512, 128))
        self.rel_class_embed = Perceptron(2 * WIDTH + 128, WIDTH, PREDICATE_LOGITS)

    def heads(self, images: Tensor) -> dict[str, Tensor]:
        """The logits and boxes of the entities and of both ends, and the predicates' logits."""
        maps = self.input_proj(self.get_submodule("backbone.0.body")(images))
        queries = self.entity_embed.weight, self.triplet_embed.weight, self.so_embed.weight
        entities, ends, looks = self.transformer(maps, *queries)
        layout = self.so_mask_fc(self.so_mask_conv(looks).flatten(1)).reshape(
            -1, self.triplet_embed.num_embeddings, 128
        )
        outputs = {"rel_logits": self.rel_class_embed(torch.cat([*ends, layout], dim=2))}
        for role, state in zip(("entity", *ROLES), (entities, *ends), strict=True):
            outputs[f"{role}_logits"] = self.get_submodule(f"{role}_class_embed")(state)
            outputs[f"{role}_boxes"] = self.get_submodule(f"{role}_bbox_embed")(state).float().sigmoid()
        return outputs

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        heads = self.heads(images)
        outputs = {name: heads[f"{name}_logits"].float().softmax(dim=2)[..., 1:-1] for name in ("rel", *ROLES)}
        return outputs | {f"{role}_boxes": heads[f"{role}_boxes"] for role in ROLES}
