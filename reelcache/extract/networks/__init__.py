"""Definitions of pretrained networks that no library provides."""
