import numpy as np
import pytest
from store_samples import add, fill, item, recipe, source
from torch.utils.data import DataLoader

from reelcache.cache_schema.dataset import StoreDataset, collate
from reelcache.cache_schema.store import create_store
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


def test_features_of_different_rates_share_one_grid(tmp_path):
    times = {"fast": np.arange(13) / 5, "slow": np.array([0.7, 2.0]), "once": np.zeros(1)}
    with create_store(tmp_path).writer() as writer:
        for name, at in times.items():
            writer.declare(name, recipe())
            writer.add(
                name, "a", {"values": np.arange(1, len(at) + 1, dtype=np.float32)[:, None], "times": at}, source(0)
            )
    features = StoreDataset(tmp_path, fps=2)[0]["features"]
    assert {name: item["values"][:, 0].tolist() for name, item in features.items()} == {
        "fast": [2, 4.5, 7, 9.5, 12],
        "slow": [1, 1, 1, 1, 2],
        "once": [1] * 5,
    }
    assert all(item["times"].tolist() == [0, 0.5, 1, 1.5, 2] for item in features.values())
