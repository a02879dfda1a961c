"""Describes, verifies, compacts and packs stores."""
