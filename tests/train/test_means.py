import numpy as np
import pytest
from store_samples import recipe, source

from reelcache.cache_schema.store import create_store
from reelcache.train.data.means import mean_vectors


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.uint8])
def test_means_in_bulk_equal_those_of_each_item(tmp_path, dtype):
    random, store = np.random.default_rng(0), create_store(tmp_path)
    items = {f"v{number}": (100 * random.random((number % 5 * 7, 3))).astype(dtype) for number in range(40)}
    with store.writer() as writer:
        writer.declare("one", recipe())
        writer.absent("one", "silent", source(0), "no audio")
        for number, (id, values) in enumerate(items.items()):
            writer.add("one", id, {"values": values}, source(number))
            if number == 17:
                writer.flush()
    ids = ["v3", "silent", "nobody", *random.permutation(list(items))[:30].tolist(), "v3"]
    means, present = mean_vectors(store, "one", "values", ids)
    assert present.tolist() == [len(items.get(id, ())) > 0 for id in ids]
    for id, mean, has_rows in zip(ids, means, present, strict=True):
        assert np.array_equal(mean, items[id].mean(axis=0, dtype=np.float32) if has_rows else np.zeros(3))
