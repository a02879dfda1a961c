"""Takes rows from any input through the networks in batches, and joins them into items."""
