"""The losses and the reward."""
