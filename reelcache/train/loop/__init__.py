"""Epochs, steps and checkpoints."""
