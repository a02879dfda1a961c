"""The command that makes one run of several."""

from typing import Annotated

from typer import Argument, Option


def ensemble(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Runs with the same vocabulary.")],
    out: Annotated[str, Option(metavar="RUN", help="The new run's folder.")],
) -> None:
    """Join runs into one that averages their word probabilities."""
    from reelcache.runs.ensembles import ensemble_runs

    ensemble_runs(runs, out)
    print(f"{out} is an ensemble of {len(runs)} runs. Evaluate it and caption with it as with any other.")
