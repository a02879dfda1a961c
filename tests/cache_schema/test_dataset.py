import numpy as np
import pytest
from store_samples import add, fill, item
from torch.utils.data import DataLoader

from reelcache.cache_schema.dataset import StoreDataset, collate
from reelcache.errors import ReelcacheError


@pytest.mark.parametrize(("format", "start"), [("hdf5", "fork"), ("zarr", "fork"), ("hdf5", "spawn")])
def test_workers_give_padded_batches_after_the_parent_has_read(tmp_path, format, start):
    dataset = StoreDataset(fill(tmp_path, format), split="train")
    assert dataset[0]["category"] == "pets"
    (batch,) = DataLoader(dataset, batch_size=2, collate_fn=collate, num_workers=1, multiprocessing_context=start)
    assert (batch["id"], batch["captions"][1]) == (["video0", "video1"], ["a cat"])
    for name in ("r18", "maps"):
        values = batch["features"][name]["values"].numpy()
        assert batch["lengths"][name]["values"].tolist() == [1, 2] and not values[0, 1].any()
        assert np.array_equal(values[0, :1], item(name, 0)["values"])
        assert np.array_equal(values[1], item(name, 1)["values"])


def test_absent_features_have_no_rows_and_failed_items_are_counted_out(tmp_path, caplog):
    add(fill(tmp_path, "hdf5"), "maps", [4, 5], ["silent", "broken"])
    dataset = StoreDataset(tmp_path)
    assert "broken" not in dataset.ids and "1 of 6 items" in caplog.text
    assert collate([dataset[dataset.ids.index("silent")]])["features"]["r18"]["values"].shape == (1, 0, 6)
    with pytest.raises(ReelcacheError, match="Did you mean 'train'"):
        StoreDataset(tmp_path, split="trian")
