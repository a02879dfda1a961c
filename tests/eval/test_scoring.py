import csv
import json
from contextlib import closing

import numpy as np
import pytest
import typer
from caption_data import GOLDEN, needs_java
from typer.testing import CliRunner

from reelcache.cache_schema.annotate import annotate
from reelcache.cli import captions
from reelcache.errors import ReelcacheError, UsageError
from reelcache.eval.meteor import Meteor, poolable
from reelcache.eval.scoring import compare_captions, score_captions

REFS = GOLDEN["references"]
HYPS = {item: texts[0] for item, texts in GOLDEN["hypotheses"].items()}
CIDER = GOLDEN["scores"]["CIDEr-D"]["corpus"]
MANY = {f"v{n}": [f"thing{n} is near place{n} today"] for n in range(200)}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


def right_for(numbers):
    return {item: texts[0] if int(item[1:]) in numbers else "no idea at all sorry" for item, texts in MANY.items()}


def run(*arguments):
    app = typer.Typer()
    for command in (captions.annotate, captions.score, captions.compare):
        app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    "content",
    [
        HYPS,
        GOLDEN["hypotheses"],
        [{"image_id": f"{item}.mp4", "caption": text.upper().replace(" ", "\r") + "."} for item, text in HYPS.items()],
        "".join(f"{item}\t{text}\n" for item, text in HYPS.items()),
        "".join(f"{item}\t{text}\n" for item, text in reversed(HYPS.items())),
    ],
)
def test_every_form_of_predictions_scores_alike(write, content):
    report = score_captions(write("p.txt", content), write("r.json", REFS), meteor=False).to_json()
    assert report["CIDEr"] == pytest.approx(CIDER)
    assert (report["items"], report["split_items"], report["warnings"]) == (5, 5, [])


def test_missing_extra_and_repeated_ids_are_reported(write):
    file = write("p.tsv", "v1\ta man is playing a guitar\nv1\tnonsense\nv2\ta woman\nv9\ta ghost")
    report = score_captions(file, REFS, meteor=False)
    assert (report.missing, report.extra, report.repeated) == (["v3", "v4", "v5"], ["v9"], ["v1"])
    assert (report.items, report.split_items, len(report.warnings)) == (2, 5, 3)
    assert report.per_item["ROUGE_L"][0] == 1
    subset = score_captions(file, {item: REFS[item] for item in report.ids}, meteor=False)
    assert report.corpus == subset.corpus


def test_single_item_warns_about_cider():
    report = score_captions({"a": "a dog"}, {"a": ("a dog",)}, meteor=False)
    assert report.corpus["CIDEr"] == 0 and "CIDEr is 0 on a single item" in report.warnings[0]


def test_store_split_and_coco_numbers(tmp_path, write):
    images = [
        {"filename": f"{name}.jpg", "cocoid": number, "split": split, "sentences": [{"raw": f"number {number}"}]}
        for name, number, split in [("1", 2, "test"), ("2", 1, "test"), ("x", 3, "test"), ("y", 4, "val")]
    ]
    file = write("dataset.json", {"images": images})
    annotate(tmp_path / "store", [file])
    predictions = write("p.json", [{"image_id": number, "caption": f"number {number}"} for number in (1, 2)])
    for references in (file, tmp_path / "store"):
        report = score_captions(predictions, references, meteor=False)
        assert (report.corpus["ROUGE_L"], report.split, report.items, report.split_items) == (1, "test", 2, 3)
        with pytest.raises(ReelcacheError, match="is in the val split"):
            score_captions(predictions, references, split="dev", meteor=False)
        with pytest.raises(ReelcacheError, match="Did you mean 'test'"):
            score_captions(predictions, references, split="tst", meteor=False)


def test_id_map(write):
    id_map = write("map.txt", "".join(f"clip_{item} {item}\n" for item in HYPS))
    renamed = {f"clip_{item}": text for item, text in HYPS.items()}
    assert score_captions(renamed, REFS, id_map=id_map, meteor=False).corpus["CIDEr"] == pytest.approx(CIDER)
    with pytest.raises(ReelcacheError, match="--id-map"):
        score_captions(renamed, REFS, meteor=False)


def test_interval_is_seeded_and_as_wide_as_the_binomial_one():
    report = score_captions(right_for(range(100)), MANY, meteor=False)
    assert report.intervals == score_captions(right_for(range(100)), MANY, meteor=False).intervals
    half = 1.96 * (0.25 / 200) ** 0.5
    for key in ("Bleu_4", "ROUGE_L"):
        assert report.intervals[key] == pytest.approx((0.5 - half, 0.5 + half), abs=0.008)


def test_comparison_is_paired():
    """The same small gain is real when B keeps all of A's successes, and noise when its successes are others."""
    a = right_for(range(100))
    steady = compare_captions(a, right_for(range(108)), MANY, meteor=False).metrics["ROUGE_L"]
    erratic = compare_captions(a, right_for(range(92, 200)), MANY, meteor=False).metrics["ROUGE_L"]
    assert steady.difference == pytest.approx(0.04) == erratic.difference
    assert steady.beyond_noise and steady.p_value < 0.01
    assert not erratic.beyond_noise and erratic.p_value > 0.3
    same = compare_captions(a, a, MANY, meteor=False).metrics.values()
    assert all((metric.p_value, metric.beyond_noise) == (1, False) for metric in same)


def test_few_items_prove_nothing():
    comparison = compare_captions(right_for([]), {item: MANY[item][0] for item in ("v0", "v1")}, MANY, meteor=False)
    assert (comparison.items, comparison.split_items) == (2, 200)
    assert not any(metric.beyond_noise for metric in comparison.metrics.values())


def test_run_folders_bring_their_references(tmp_path, write):
    for name, right in {"a": range(50), "b": range(150)}.items():
        results = [{"image_id": item, "caption": text} for item, text in right_for(right).items()]
        file = write(f"{name}/predictions-test.json", results)
        write(f"{name}/references-test.json", MANY)
    runs = tmp_path / "a", tmp_path / "b"
    assert run("compare", *runs, "--no-meteor").stdout.count("B is better") == 6
    assert json.loads(run("compare", *runs, "--no-meteor", "--json").stdout)["ROUGE_L"]["difference"] == 0.5
    with pytest.raises(ReelcacheError, match=r"reelcache evaluate .* --split val"):
        compare_captions(*runs, split="val")
    with pytest.raises(UsageError, match="Give the references"):
        compare_captions(file, file)
    write("b/references-test.json", MANY | {"v0": ["changed"]})
    with pytest.raises(ReelcacheError, match="other references for 'v0'"):
        compare_captions(*runs)


def test_commands_print_tables_for_people_and_json_alone(tmp_path, write):
    said = run("annotate", tmp_path / "store", write("c.json", REFS)).stdout
    assert "15 captions for 5 items" in said and "a seeded one was made" in said
    arguments = ["score", write("p.json", HYPS), tmp_path / "store", "--no-meteor"]
    table = run(*arguments).stdout
    assert "146.8" in table and "Scored 5 of the 5 items" in table
    assert json.loads(run(*arguments, "--json").stdout)["CIDEr"] == pytest.approx(CIDER)
    with pytest.raises(UsageError, match="is an input"):
        run(*arguments, "--per-item", tmp_path / "p.json")


def test_per_item_cells_stay_text(tmp_path, write):
    hyps = {"007": "=1+1", "-x_1": "@SUM(A1)", "1e5": 'ein "Bär", ja', "v": "2 dogs"}
    files = write("p.json", hyps), write("r.json", {item: ["2 dogs"] for item in hyps})
    run("score", *files, "--no-meteor", "--per-item", tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        rows = [(row["id"], row["caption"], float(row["ROUGE_L"])) for row in csv.DictReader(file)]
    assert rows == [("'-x_1", "'@SUM(A1)", 0), ("'007", "'=1+1", 0), ("'1e5", 'ein "Bär", ja', 0), ("v", "2 dogs", 1)]


@pytest.mark.parametrize(
    ("script", "reason"),
    [(None, "no java"), ("echo out of memory >&2", "out of memory"), ("read x; echo nonsense", "stopped answering")],
)
def test_meteor_is_never_fatal(tmp_path, write, monkeypatch, script, reason):
    pytest.importorskip("pycocoevalcap")
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        write("java", f"#!/bin/sh\n{script}\n").chmod(0o755)
    report = score_captions(HYPS, REFS)
    assert "METEOR" not in report.corpus and report.corpus["CIDEr"] == pytest.approx(CIDER)
    assert report.warnings[0].startswith("METEOR is left out") and reason in report.warnings[0]


@needs_java
def test_meteor_matches_the_golden_example_and_pools_as_we_resample():
    pytest.importorskip("pycocoevalcap")
    refs = [[text.split() for text in texts] for texts in REFS.values()]
    with closing(Meteor()) as java:
        statistics = java.statistics([text.split() for text in HYPS.values()], refs)
        corpus, per_item = java.evaluate(statistics)
        assert java.evaluate(poolable(statistics).sum(axis=0, keepdims=True))[1][0] == pytest.approx(corpus)
        assert java.evaluate(java.statistics([["bär", "|||"]], [[[], ["bär", "|||"]]]))[0] == 1
    assert corpus == pytest.approx(GOLDEN["scores"]["METEOR"]["corpus"])
    np.testing.assert_allclose(per_item, GOLDEN["scores"]["METEOR"]["per_video"])
