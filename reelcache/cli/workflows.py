"""The commands that chain or show the others: report, run and demo."""

from typing import Annotated

from typer import Argument, Exit, Option

from reelcache.cli.captions import print_scores
from reelcache.cli.extract import print_extraction
from reelcache.cli.options import Device
from reelcache.cli.printing import print_table
from reelcache.cli.progress import shown_progress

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
) -> None:
    """Write one offline HTML page about stores and runs."""
    from reelcache.report.page import write_report

    print(f"Wrote {write_report(inputs, out, videos=videos or ())}.")


def run(recipe: Annotated[str, Argument(metavar="RECIPE.toml")], device: Device = "auto") -> None:
    """Extract, annotate, train and evaluate as a recipe says."""
    from reelcache.workflows.recipe import run_recipe

    with shown_progress() as progress:
        result = run_recipe(recipe, device=device, progress=progress)
    for summary in result.extractions:
        print_extraction(summary)
    for (folder, beam), evaluation in result.evaluations.items():
        print(f"\n{folder}{f', beam {beam}' if beam else ''}: {evaluation.predictions}")
        if evaluation.scores is not None:
            print_scores(evaluation.scores)
    if any(summary.failures for summary in result.extractions):
        raise Exit(1)


def demo(
    out: Annotated[str, Option(metavar="DIR", help="Where to put its clips, store and run.")] = "reelcache-demo",
    device: Device = "auto",
) -> None:
    """Run the main job on synthetic clips."""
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
