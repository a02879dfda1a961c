"""Caption decoders."""
