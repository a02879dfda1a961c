"""Shifts each word's logit by how well a joint model's text side matches that word with the video."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.hints.tables import Tables

# Adam moves a parameter by about the learning rate in a step, which is too slow for these few to settle.
LR_MULTIPLIER = 10


class WordPrior(Tables):
    """A word's match with a video is counted in standard deviations of its matches with the training videos.

    Its ``traits`` tell how far to trust that: how much its match varies, how like other words it is, and how common.
    """

    NUM_FEATURES = 4

    tokens: Tensor
    directions: Tensor
    offsets: Tensor
    traits: Tensor

    def __init__(self, words: int) -> None:
        super().__init__("tokens", "directions", "offsets", "traits")
        self.words = words
        self.strengths = nn.Parameter(torch.tensor([0.2, 0.3]) / LR_MULTIPLIER)

    def learn(
        self, vectors: Tensor, embeddings: Tensor, tokens: Tensor, counts: Tensor, spread: Tensor | float
    ) -> None:
        """From the training ``vectors`` (N, D), which were divided by ``spread``, and the ``tokens`` (W,).

        Each has an embedding (W, D), and a count in the training captions.
        """
        units = functional.normalize(embeddings)
        directions = (units - units.mean(dim=0)) * spread
        mean = vectors.mean(dim=0)
        centred = vectors - mean
        deviations = ((directions @ (centred.T @ centred / len(vectors))) * directions).sum(dim=1).clamp(min=0).sqrt()
        directions = torch.where(deviations[:, None] > 0, directions / deviations[:, None], 0)
        traits = torch.stack([deviations, units @ units.mean(dim=0), counts.log1p()], dim=1)
        traits = (traits - traits.mean(dim=0)) / traits.std(dim=0, correction=0).clamp(min=1e-6)
        self.fill(tokens=tokens, traits=traits, directions=directions, offsets=-directions @ mean)

    def forward(self, video: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The shift of each token's logit, (B, V), and the hint features (B, V, NUM_FEATURES) for its correction."""
        match = functional.linear(video["vector"], self.directions, self.offsets).float()
        features = torch.cat([match[..., None], self.traits.expand(len(match), -1, -1)], dim=2)
        features = features * video["present"][:, None, None]
        features = features.new_zeros(len(match), self.words, self.NUM_FEATURES).index_copy(1, self.tokens, features)
        return LR_MULTIPLIER * (
            self.strengths[0] * features[..., 0] + self.strengths[1] * features[..., 0].relu()
        ), features
