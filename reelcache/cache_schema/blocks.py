"""Reads one field of all items in large blocks, for work that takes less time than handling each item would."""

from collections.abc import Iterator

import numpy as np
import xxhash

from reelcache.cache_schema.container.items import batches
from reelcache.cache_schema.records import DamageError
from reelcache.cache_schema.store import Store


def read_blocks(store: Store, name: str, field: str) -> Iterator[tuple[list[str], np.ndarray, np.ndarray]]:
    """Give some ids, a block of rows, and where in it each item starts and stops (n, 2). Every item is checked."""
    latest = store.contents.latest(name)
    for segment, rows in latest.by_segment(latest.stored):
        offsets, checksums = (segment.column(name, f"{field}_{part}") for part in ("offsets", "checksums"))
        (array,) = segment.arrays(name, [field])
        for batch in map(np.array, batches(segment, name, rows, [field])):
            first, stop = offsets.item(batch[0]), offsets.item(batch[-1] + 1)
            with segment.reading():
                block = array.rows(first, stop)
            spans = np.stack([offsets[batch], offsets[batch + 1]], axis=1).astype(np.int64) - first
            content, byte_spans = block.reshape(-1).view(np.uint8).data, (spans * block[:1].nbytes).tolist()
            if [xxhash.xxh3_64_intdigest(content[start:end]) for start, end in byte_spans] != checksums[batch].tolist():
                raise DamageError(f"{name!r} in {segment.name} does not match its checksum. Run `reelcache verify`.")
            yield segment.column(name, "ids")[batch].tolist(), block, spans
