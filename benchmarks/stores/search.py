"""Times `search` over 100,000 items, from opening the store to the results, with SigLIP's text side loaded.

python -m benchmarks.stores.search [ROWS_OF_AN_ITEM]
"""

import statistics
import sys
import tempfile
import time

import numpy as np

from reelcache import search_store
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import create_store
from reelcache.extract.binding import bind_features
from reelcache.extract.registry import Spec

ITEMS, WIDTH, ITEMS_PER_SEGMENT = 100_000, 768, 2000

if __name__ == "__main__":
    rows, generator = int(sys.argv[1]) if sys.argv[1:] else 1, np.random.default_rng(0)
    (look,) = bind_features([Spec.parse("look=hf:google/siglip-base-patch16-224,pool=joint")], reader="pyav", stored={})
    with tempfile.TemporaryDirectory() as folder:
        with create_store(folder).writer(segment_seconds=3600) as writer:
            writer.declare("look", look.provenance)
            for number in range(ITEMS):
                item = {"values": generator.random((rows, WIDTH), np.float32), "times": np.arange(float(rows))}
                writer.add("look", f"video{number}", item, Source())
                if (number + 1) % ITEMS_PER_SEGMENT == 0:
                    writer.flush()
        seconds = []
        for _ in range(6):
            started = time.perf_counter()
            search_store(folder, "a dog catches a frisbee")
            seconds.append(time.perf_counter() - started)
    print(f"{rows} rows an item: {seconds[0]:.1f} s with loading, then {statistics.median(seconds[1:]):.2f} s")
