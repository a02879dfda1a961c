import gzip

import numpy as np
import pytest

from reelcache.cache_schema.records import Annotation
from reelcache.errors import ReelcacheError
from reelcache.extract.kinds.category import Category

GLOVE = "the 9 9 9\ntv guide 7 7 7\ntv 1 2 3\nshows 3 4 5\nnews 2 0 1\nhow-to 5 5 5\n9 1 1 1\n"


def embed(path, name):
    item = Category(weights=str(path)).finish({"annotation": Annotation(category=name)})
    return item and item["values"]


@pytest.fixture
def glove(tmp_path):
    (tmp_path / "glove.txt").write_text(GLOVE)
    return tmp_path / "glove.txt"


@pytest.mark.parametrize(
    ("name", "expected"),
    [("news", [2, 0, 1]), ("TV Shows", [2, 3, 4]), ("news/tv shows", [2, 2, 3]), ("howto", [5, 5, 5])],
)
def test_words_are_averaged(glove, name, expected):
    values = embed(glove, name)
    assert (values.tolist(), values.dtype) == ([expected], np.float32)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt.gz", gzip.compress(GLOVE.encode(), mtime=0)),
        ("windows.txt", GLOVE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("word2vec.vec", ("7 3\n" + GLOVE.replace("\n", " \n")).encode()),
    ],
)
def test_file_as_people_have_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert embed(tmp_path / name, "the tv").tolist() == [[5, 5.5, 6]]


@pytest.mark.parametrize("name", [None, "", " / "])
def test_item_without_category_is_absent(glove, name):
    assert embed(glove, name) is None


@pytest.mark.parametrize(
    ("name", "message"), [("news/events", "no vector for 'events' of the category 'news/events'"), ("9", "a number")]
)
def test_name_without_meaning_is_refused(glove, name, message):
    with pytest.raises(ReelcacheError, match=message):
        embed(glove, name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cut.txt", b"the 1 2 3\nnews 1 2"),
        ("cut.gz", gzip.compress(GLOVE.encode(), mtime=0)[:20]),
        ("a.zip", b"PK\3\4\xff\xfe"),
    ],
)
def test_broken_file_is_explained(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ReelcacheError, match="not a whole GloVe text file"):
        embed(tmp_path / name, "news")


def test_random_vectors_depend_only_on_the_word():
    assert embed("random", "news").shape == (1, 300)
    np.testing.assert_allclose(embed("random", "news/tv"), (embed("random", "news") + embed("random", "tv")) / 2)
    assert not np.allclose(embed("random", "news"), embed("random", "tv"))


def test_real_glove_file(real_data):
    path = real_data / "glove/glove.6B.300d.sample.txt.gz"
    rows = np.loadtxt(path, dtype=str, comments=None, encoding="utf-8")
    np.testing.assert_array_equal(embed(path, "people"), rows[rows[:, 0] == "people", 1:].astype(np.float32))
