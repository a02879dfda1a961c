"""How a store lies on a disk or a server."""
