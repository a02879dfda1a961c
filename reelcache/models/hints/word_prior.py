"""Shifts each word's logit by how well a joint model's text side matches that word with the video."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.hints.tables import Tables

# Adam moves a parameter by about the learning rate in a step, which is too slow for these few to settle.
PACE = 10


class WordPrior(Tables):
    """A word's match with a video is counted in standard deviations of its matches with the training videos.

    Four learned strengths turn that into a shift, which may be larger for good matches and for rare words.
    """

    tokens: Tensor
    directions: Tensor
    offsets: Tensor
    rarities: Tensor

    def __init__(self, words: int) -> None:
        super().__init__("tokens", "directions", "offsets", "rarities")
        self.words = words
        self.strengths = nn.Parameter(torch.tensor([[0.2, 0.0], [0.3, 0.0]]) / PACE)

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
        rarities = counts.log1p().mean() - counts.log1p()
        self.fill(tokens=tokens, rarities=rarities, directions=directions, offsets=-directions @ mean)

    def forward(self, video: dict[str, Tensor]) -> Tensor:
        """The shift of each token's logit, (B, V)."""
        match = functional.linear(video["vector"], self.directions, self.offsets).float() * video["present"][:, None]
        every, good = PACE * (self.strengths[:, :1] + self.strengths[:, 1:] * self.rarities / 2)
        shift = every * match + good * match.relu()
        return shift.new_zeros(len(shift), self.words).index_copy(1, self.tokens, shift)
