"""A listed folder of numbered frames is read as a video."""

import pytest
from clips import numbered_frame
from PIL import Image

from reelcache import extract_features, open_store


@pytest.fixture(autouse=True)
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kite").mkdir()
    for number in range(10):
        Image.fromarray(numbered_frame(number)).save(f"kite/{number + 1}.png")


def extracted(tmp_path, listing):
    (tmp_path / "list.csv").write_text(listing)
    summary = extract_features("list.csv", "store", ["n=own_extractors:Numbers", "s=own_sound:Peak"], workers=1)
    if summary.failures:
        return summary.failures["kite"]["n"]
    item = open_store("store")["n"]["kite"]
    return summary.due["n"], item["values"].ravel().tolist(), item["times"].tolist()


def test_each_frame_is_taken_once_unless_a_rate_is_given(tmp_path):
    assert extracted(tmp_path, "kite") == (1, list(range(10)), list(range(10)))
    assert extracted(tmp_path, "kite")[0] == 0
    assert extracted(tmp_path, "path,fps\nkite,10") == (1, [0, 2, 4, 6, 8], [0, 0.2, 0.4, 0.6, 0.8])
    assert extracted(tmp_path, "path,fps,start,end\nkite,10,0.5,0.9") == (1, [5, 7], [0, 0.2])


def test_a_changed_missing_or_broken_frame_is_noticed(tmp_path):
    extracted(tmp_path, "kite")
    Image.fromarray(numbered_frame(77, 160, 96)).save("kite/2.png")
    (tmp_path / "kite/5.png").unlink()
    assert extracted(tmp_path, "kite")[:2] == (1, [0, 77, 2, 3, 3, 5, 6, 7, 8, 9])
    (tmp_path / "kite/7.png").write_bytes(b"broken")
    assert "the frame '7.png'" in extracted(tmp_path, "kite")
