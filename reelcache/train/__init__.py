"""Training from the store alone."""
