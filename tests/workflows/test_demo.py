import runpy
from pathlib import Path

import pytest

from reelcache import ReelcacheError, open_store, run_demo

hit_rates = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/accuracy/localizer_hits.py"))["hit_rates"]


@pytest.mark.slow
def test_the_demo_captions_and_localizes_held_out_clips(tmp_path):
    demo = run_demo(tmp_path)
    assert demo.evaluation.scores.corpus["Bleu_4"] > 0.75
    assert any(caption in demo.report.read_text() for caption in demo.evaluation.captions.values())
    assert open_store(tmp_path / "store").features == ["concepts", "graphs", "pseudo_masks", "r18"]
    hits, chance, _ = hit_rates(tmp_path / "store", tmp_path / "truth", "test")
    assert hits >= max(0.7, 2 * chance)


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "captions.csv").write_text("mine")
    with pytest.raises(ReelcacheError, match="holds other files"):
        run_demo(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
