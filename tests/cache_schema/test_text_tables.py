import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reelcache.captions.ids import match_ids
from reelcache.captions.tables import read_id_map, read_text, split_rows
from reelcache.errors import ReelcacheError


def write(tmp_path, data):
    path = tmp_path / "file.txt"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@given(
    st.lists(st.lists(st.text('ab ,;"\né', max_size=8).map(lambda text: f"{text}x".strip()), min_size=1, max_size=4)),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_what_the_csv_module_writes(rows, delimiter, quoting):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    assert [row.cells for row in split_rows(out.getvalue(), delimiter)] == rows


def test_line_numbers_count_blank_lines_and_breaks_inside_cells():
    rows = split_rows('a,"x\ny"\n\n,,\nb, "z, w" ,\n', ",")
    assert [(row.line, row.cells) for row in rows] == [(1, ["a", "x\ny"]), (5, ["b", "z, w"])]


def test_stray_quotes_do_not_swallow_tab_separated_rows():
    rows = split_rows('a\t" Hi there\nb\tsays bye "\nc\t"Stop" sign\n', "\t")
    assert [row.cells for row in rows] == [["a", '" Hi there'], ["b", 'says bye "'], ["c", '"Stop" sign']]


@pytest.mark.parametrize(
    ("data", "line"),
    [(b"\xef\xbb\xbfa\r\nb\r\n\xe9", 3), (b"a\rcaf\xe9", 2), ("a".encode("utf-16"), 1), ("a".encode("utf-16-le"), 1)],
)
def test_other_encodings_are_refused_with_file_and_line(tmp_path, data, line):
    with pytest.raises(ReelcacheError, match=rf"file\.txt, line {line}: .*Save the file as UTF-8"):
        read_text(write(tmp_path, data))


@pytest.mark.parametrize(
    "text",
    [
        "-a_1 vid1\r\n007  vid2\r\n",
        "vid1,-a_1\nvid2,007",
        "alias,note,item\nvid1,x,-a_1\nvid2,,007",
        "\ufeffThe id map\n\nvid1 ; -a_1\n\nvid2;007\n",
        "-a_1\tvid1\n007\tvid2\n",
    ],
)
@pytest.mark.parametrize("at_hand", [{"file_ids": ["vid2"]}, {"item_ids": ["sub/007"]}])
def test_id_map_works_whichever_column_is_which(tmp_path, text, at_hand):
    assert read_id_map(write(tmp_path, text), **at_hand) == {"vid1": "-a_1", "vid2": "007"}


def test_id_map_that_fits_both_ways_needs_a_header(tmp_path):
    with pytest.raises(ReelcacheError, match="either column"):
        read_id_map(write(tmp_path, "1,2\n2,3\n3,1"), "123", "123")
    assert read_id_map(write(tmp_path, "alias,item\n1,2\n2,3\n3,1"), "123", "123") == {"1": "2", "2": "3", "3": "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("a x\nb x", "line 2: 'x' maps to both"), ("a x\nb", "line 2: expected two"), ("", "not an id")],
)
def test_bad_id_map(tmp_path, text, message):
    with pytest.raises(ReelcacheError, match=message):
        read_id_map(write(tmp_path, text))


def test_ids_match_across_extensions_folders_and_accent_forms():
    written = ["a.JPG", "b", "images\\c.png", "caf\u00e9", "other/b", "a.jpg.1", "d", "7", "b2"]
    assert match_ids(written, ["a", "sub/b", "c", "cafe\u0301", "d.jpg", "007", "ab2"]) == {
        "a.JPG": "a",
        "b": "sub/b",
        "images\\c.png": "c",
        "caf\u00e9": "cafe\u0301",
        "d": "d.jpg",
    }


def test_ambiguous_ids_are_refused():
    with pytest.raises(ReelcacheError, match="'x' fits several items: 'a/x', 'b/x'"):
        match_ids(["x"], ["a/x", "b/x"])
    with pytest.raises(ReelcacheError, match="all fit the item 'x'"):
        match_ids(["a/x", "b/x"], ["x"])
