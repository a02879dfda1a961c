"""The format of a run's folder, without torch."""
