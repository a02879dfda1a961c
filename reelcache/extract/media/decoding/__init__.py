"""Turns packets into frames and sound."""
