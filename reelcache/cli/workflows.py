"""The commands that chain or show the others: report, run and demo."""

import contextlib
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from reelcache.cli.captions import print_scores
from reelcache.cli.extract import print_extraction
from reelcache.cli.options import Device, Json, Overwrite
from reelcache.cli.printing import print_json, print_table
from reelcache.cli.progress import shown_progress

if TYPE_CHECKING:
    from reelcache.workflows.recipe import RecipeRow

_NEXT_STEPS = """
These clips are synthetic, so the scores say that the pipeline works and nothing more. For your own videos:

  reelcache extract videos/ --store features --feature r50=timm:resnet50.a1_in1k,frames=6
  reelcache annotate features captions.csv
  reelcache train features --model lstm --out run
  reelcache evaluate run
  reelcache caption run new.mp4"""


def report(
    inputs: Annotated[list[str], Argument(metavar="STORE|RUN...", help="Stores, and runs to compare.")],
    out: Annotated[str, Option(metavar="FILE.html", help="The page to write.")],
    videos: Annotated[list[str] | None, Option(metavar="DIR", help="The source videos, to show frames.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one offline HTML page about stores and runs."""
    from reelcache.report.page import write_report

    print(f"Wrote {write_report(inputs, out, videos=videos or (), overwrite=overwrite)}.")


def run(
    recipe: Annotated[str, Argument(metavar="RECIPE.toml")],
    device: Device = "auto",
    retry_failed: Annotated[bool, Option("--retry-failed", help="Extract the items again that failed.")] = False,
    as_json: Json = False,
) -> None:
    """Extract, annotate, train and evaluate as a recipe says, and print a table of its variants."""
    from reelcache.workflows.recipe import run_recipe

    with shown_progress() as progress:
        result = run_recipe(recipe, device=device, retry_failed=retry_failed, progress=progress)
    with contextlib.redirect_stdout(sys.stderr):
        for summary in result.extractions:
            print_extraction(summary)
    if as_json:
        print_json({"runs": list(map(str, result.runs)), "rows": [vars(row) for row in result.rows]})
    elif result.rows:
        _print_rows(result.rows)
    if any(summary.failures for summary in result.extractions):
        raise Exit(1)


def _print_rows(rows: "list[RecipeRow]") -> None:
    from statistics import mean, stdev

    from reelcache.eval.reports import METRIC_LABELS

    def cell(scores: list[float]) -> str:
        return f"{100 * mean(scores):.1f}" + (f" ± {100 * stdev(scores):.1f}" if len(scores) > 1 else "")

    metrics = [key for key in METRIC_LABELS if all(key in row.scores for row in rows)]
    print_table(
        ["variant", "search", *(METRIC_LABELS[key] for key in metrics), "items"],
        (
            [row.variant, row.search, *(cell(row.scores[key]) for key in metrics), f"{row.items} of {row.split_items}"]
            for row in rows
        ),
    )
    if (seeds := len(rows[0].scores.get("CIDEr", ()))) > 1:
        print(f"Mean ± standard deviation of {seeds} seeds. `reelcache compare` tests a difference between two runs.")


def demo(
    out: Annotated[str, Option(metavar="DIR", help="Where to put its clips, store and run.")] = "reelcache-demo",
    device: Device = "auto",
) -> None:
    """Run all of CMG on synthetic clips."""
    from reelcache.workflows.demo import run_demo

    with shown_progress() as progress:
        result = run_demo(out, device=device, progress=progress)
    shown = list(result.evaluation.captions.items())[:8]
    rows = [(item_id, text, result.references[item_id][0]) for item_id, text in shown]
    print_table(["held-out clip", "caption", "one of its references"], rows)
    if result.evaluation.scores is not None:
        print()
        print_scores(result.evaluation.scores)
    print(f"\nOpen {result.report} to see the frames and curves.\n{_NEXT_STEPS}")
