"""A feature as one matrix, and as a Parquet table."""

import numpy as np
import pytest

from reelcache import ReelcacheError, annotate, export_features, import_features, open_store
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store

arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

NOTES = {
    "7": Annotation(("a dog", "=1+1"), "train", "pets"),
    "b/c": Annotation(("a cat",), "test", spans=((0.5, 2.0),)),
}


@pytest.fixture(params=[(np.float32, (5,)), (np.float16, (2, 3, 3)), (np.int64, (1,))], ids=str)
def store(tmp_path, request):
    dtype, shape = request.param
    random = np.random.default_rng(0)
    with create_store(tmp_path / "store").writer() as writer:
        writer.declare("f", Provenance(kind="made", type="vectors", settings={}, identity={}))
        for item, rows in (("z", 1), ("7", 4), ("b/c", 3)):
            values = (10 * random.normal(size=(rows, *shape))).astype(dtype)
            writer.add("f", item, {"values": values, "times": np.arange(rows) / 3}, Source())
        for item, note in NOTES.items():
            writer.annotate(item, note)
    return open_store(tmp_path / "store")


def test_the_matrix_has_each_items_mean_row(store):
    if store["f"]["7"]["values"].ndim > 2:
        with pytest.raises(ReelcacheError, match="holds no vectors"):
            store["f"].matrix()
        return
    ids, matrix = store["f"].matrix()
    assert ids == ["7", "b/c", "z"]
    np.testing.assert_allclose(matrix, [store["f"][item]["values"].mean(axis=0) for item in ids], rtol=1e-6)


def test_a_table_comes_back_with_its_values_times_and_annotations(store, tmp_path, monkeypatch):
    monkeypatch.setattr("reelcache.cache_schema.exchange.parquet_table._GROUP_BYTES", 60)
    export_features(store.location, "f", table := tmp_path / "f.parquet")
    rows = {row["id"]: row for row in parquet.read_table(table).to_pylist()}
    assert rows["7"]["captions"] == ["a dog", "=1+1"] and rows["z"]["split"] is rows["7"]["written_by"] is None
    import_features(tmp_path / "back", table, "f")
    annotate(tmp_path / "back", table)
    back = open_store(tmp_path / "back")
    assert back["f"].ids == store["f"].ids and back.annotations() == NOTES
    for item in back["f"]:
        for field, values in store["f"][item].items():
            np.testing.assert_array_equal(back["f"][item][field], values)
            np.testing.assert_array_equal(rows[item][field], values)


def test_another_tools_table_is_read_whole_or_refused(tmp_path):
    def imported(name, **columns):
        parquet.write_table(arrow.table(columns), tmp_path / "t.parquet")
        return import_features(tmp_path / name, tmp_path / "t.parquet", "f")

    summary = imported("good", id=["a", "b", "c"], embedding=[[1.0, 2.0], None, [1.0, None]])
    assert open_store(tmp_path / "good")["f"]["a"]["values"].tolist() == [[1, 2]] and list(summary.failures) == ["c"]
    with pytest.raises(ReelcacheError, match="row 1 of 'values' differ in length"):
        imported("ragged", id=["a"], values=[[[1.0], [1.0, 2.0, 3.0]]])
    with pytest.raises(ReelcacheError, match="rows have no id"):
        imported("nameless", id=["a", None], values=[[1.0], [2.0]])
    (tmp_path / "t.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-20])
    with pytest.raises(ReelcacheError, match=r"not a whole \.parquet"):
        import_features(tmp_path / "cut", tmp_path / "t.parquet", "f")
