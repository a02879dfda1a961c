"""Shifts each word's logit by how well a joint model's text side matches that word with the video."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.hints.tables import Tables

# Adam moves a parameter by about the learning rate in a step, which is too slow for these few to settle.
PACE = 10


class WordPrior(Tables):
    """A word's match with a video is counted in standard deviations of its matches with the training videos."""

    tokens: Tensor
    directions: Tensor
    offsets: Tensor

    def __init__(self, words: int) -> None:
        super().__init__("tokens", "directions", "offsets")
        self.words = words
        self.strengths = nn.Parameter(torch.tensor([0.5, 0.0]) / PACE)

    def learn(self, vectors: Tensor, embeddings: Tensor, tokens: Tensor, spread: Tensor | float) -> None:
        """From the training ``vectors`` (N, D), which were divided by ``spread``, and ``tokens``' embeddings (W, D)."""
        units = functional.normalize(embeddings)
        directions = (units - units.mean(dim=0)) * spread
        mean = vectors.mean(dim=0)
        centred = vectors - mean
        deviations = ((directions @ (centred.T @ centred / len(vectors))) * directions).sum(dim=1).clamp(min=0).sqrt()
        directions = torch.where(deviations[:, None] > 0, directions / deviations[:, None], 0)
        self.fill(tokens=tokens, directions=directions, offsets=-directions @ mean)

    def forward(self, video: dict[str, Tensor]) -> Tensor:
        """The shift of each token's logit, (B, V)."""
        match = functional.linear(video["vector"], self.directions, self.offsets).float() * video["present"][:, None]
        shift = PACE * (self.strengths[0] * match + self.strengths[1] * match.relu())
        return shift.new_zeros(len(shift), self.words).index_copy(1, self.tokens, shift)
