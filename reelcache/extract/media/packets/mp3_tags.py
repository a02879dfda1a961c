"""Takes the tags out of the middle of MP3 files that were joined end to end, which FFmpeg hands on as sound."""

import re

import av

_ID3V2_HEADER = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})", re.DOTALL)
_ID3V1_BYTES = 128
_HEADER_BYTES = 10


class Mp3Tags:
    """Give it every packet in order. A tag with a picture in it is spread over many."""

    def __init__(self) -> None:
        self._bytes_left = 0

    def strip(self, packet: av.Packet) -> av.Packet | None:
        """What is left of the packet after the tags that it begins with, if anything."""
        content, start = bytes(packet), self._bytes_left
        while length := _tag_length(content[start:]):
            start += length
        self._bytes_left = max(0, start - len(content))
        if not start:
            return packet
        return av.Packet(content[start:]) if start < len(content) else None


def _tag_length(content: bytes) -> int:
    if content.startswith(b"TAG"):
        return _ID3V1_BYTES
    if header := _ID3V2_HEADER.match(content):
        return _HEADER_BYTES + sum(byte << 7 * place for place, byte in enumerate(reversed(header[1])))
    return 0
