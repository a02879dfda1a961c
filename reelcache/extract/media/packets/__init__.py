"""Opens a file, times its packets, and notices what is missing from them."""
