"""Finds the items that are copies of one video, from their stored rows."""
