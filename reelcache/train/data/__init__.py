"""Turns a store into batches."""
