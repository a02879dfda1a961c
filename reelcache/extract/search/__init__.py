"""Questions to a store by text or by example: which items, which moments, and how well it retrieves."""
