"""Chooses the kind of server for a URL."""

from reelcache.remote.server import Server


def server_of(location: str) -> Server:
    if location.startswith("hf://"):
        from reelcache.remote.hub import Hub

        return Hub()
    return Server(location)
