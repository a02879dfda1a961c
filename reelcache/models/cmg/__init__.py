"""The parts of CMG."""
