"""``write_report``: one HTML page, with nothing outside it, about stores and runs."""

import os
from collections.abc import Sequence
from pathlib import Path

import jinja2

from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.outputs import Location, OutputFile
from reelcache.privacy import without_paths
from reelcache.report import wording
from reelcache.report.comparison import runs_section
from reelcache.report.footage import Footage
from reelcache.report.runs import read_run
from reelcache.report.stores import store_section
from reelcache.runs.folder import DESCRIPTION, VOCABULARY


def write_report(
    inputs: Sequence[Location], out: Location, *, videos: Sequence[Location] = (), overwrite: bool = False
) -> Path:
    """Write a page about the stores and runs in ``inputs`` to the HTML file ``out``, and return its path.

    Several runs are compared side by side. ``videos`` are the folders, files or lists that were extracted; without
    them the page has no frames. Lists and samples are capped, and the same inputs give the same page. ``overwrite``
    replaces a file that this function did not write, or a page that shows more.
    """
    target, locations = Path(out), _distinct(inputs)
    if not locations:
        raise UsageError("Name a store or a run to report on.")
    if target.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out names the page to write and must end in .html, which {target} does not.")
    shown = [place if "://" in place else os.path.realpath(place) for place in (*locations, *_distinct(videos))]
    output = OutputFile(out, command="report", holds=shown, overwrite=overwrite)
    is_run = {place: any(Path(place, name).is_file() for name in (DESCRIPTION, VOCABULARY)) for place in locations}
    stores = {place: _open(place) for place in locations if not is_run[place]}
    names = dict(zip(locations, wording.short_names(locations), strict=True))
    runs = [read_run(Path(place), names[place], list(stores.values())) for place in locations if is_run[place]]
    footage = Footage(_distinct(videos))
    page = template("page.html").render(
        title=", ".join(names.values()),
        stores=[store_section(store, names[place], footage) for place, store in stores.items()],
        runs=runs_section(runs, footage) if runs else None,
        has_videos=bool(videos),
    )
    output.write(page.encode(errors="backslashreplace"), holds=shown)
    return output.path


def _distinct(given: Sequence[Location] | Location) -> list[str]:
    places = [os.fspath(place) for place in ([given] if isinstance(given, str | os.PathLike) else given)]
    return list(dict.fromkeys(place if "://" in place else os.path.normpath(place) for place in places))


def _open(place: str) -> Store:
    if "://" not in place and not os.path.exists(os.path.expanduser(place)):
        raise ReelcacheError(f"{place} does not exist. Name a store, or the --out of `reelcache train`.")
    return open_store(place)


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=wording.shortened,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "percent": "{:.2%}".format,
        "points": lambda fraction: f"{100 * fraction:.1f}",
        "clock": wording.clock,
        "pathless": without_paths,
        "setting": wording.setting,
    }
    return environment.get_template(name)
