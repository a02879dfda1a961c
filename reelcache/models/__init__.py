"""Torch modules: encoders, caption decoders, the localizer and beam search."""
