"""The store: layout, fingerprints, containers, captions and splits."""
