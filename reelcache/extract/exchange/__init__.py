"""Scene graphs from other tools, and the keyframes that those tools read."""
