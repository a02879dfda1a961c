"""The reader processes and their protocol."""
