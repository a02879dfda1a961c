"""Names all the data and weights that a recipe needs and does not find, with where each comes from."""

import os
from collections.abc import Iterator

from reelcache.errors import ReelcacheError
from reelcache.extract.weights import RANDOM
from reelcache.settings import option_names
from reelcache.sources.members import member_at
from reelcache.urls import is_url
from reelcache.workflows.recipe_file import Steps


def require_inputs(recipe: str | os.PathLike[str], steps: Steps) -> None:
    """Nothing is downloaded or read here, so a URL passes."""
    by_source: dict[str, list[str]] = {}
    for path in dict.fromkeys(data_paths(steps)):
        if _is_missing(path):
            by_source.setdefault(source_of(path, steps), []).append(path)
    for path, source in _missing_weights(steps):
        by_source.setdefault(source, []).append(path)
    if by_source:
        lines = [f"{recipe} needs these, and does not find them from {os.getcwd()}:"]
        for source, paths in by_source.items():
            lines += [*(f"  {path}" for path in paths), *([f"      {source}"] if source else [])]
        raise ReelcacheError("\n".join(lines))


def data_paths(steps: Steps) -> list[str]:
    paths: list[str | None] = [*steps.extract.sources] if steps.extract else []
    if (labels := steps.annotate) is not None:
        paths += [*labels.files, *labels.splits.values(), labels.id_map]
    if steps.concepts is not None:
        paths.append(steps.concepts.classes)
    paths += [variant.sentences for variant in steps.variants.values()]
    return list(filter(None, paths))


def source_of(path: str, steps: Steps) -> str:
    """What ``[data]`` says of the path, or else of the nearest folder above it."""
    sources = {os.path.normpath(place): text for place, text in steps.data.items()}
    path = os.path.normpath(path)
    while path not in sources and path != (above := os.path.dirname(path)):
        path = above
    return sources.get(path, "")


def _is_missing(path: str) -> bool:
    if is_url(path):
        return False
    if member := member_at(path):
        path = member.archive.parts[0].place
    path = os.path.expanduser(path)
    return not os.listdir(path) if os.path.isdir(path) else not os.path.exists(path)


def _missing_weights(steps: Steps) -> Iterator[tuple[str, str]]:
    for spec in steps.extract.specs if steps.extract else ():
        given = spec.options.get("weights")
        if given == RANDOM or spec.model_folder or (given and not _is_missing(given)):
            continue
        extractor = spec.extractor()
        origin = extractor.origin() if "weights" in option_names(type(extractor)) else None
        published = f"From {origin.where} (licence: {origin.licence})." if origin else ""
        if given:
            yield given, source_of(given, steps) or published
        elif origin and not origin.downloads:
            yield f"the weights of {spec.name}, as {spec.name}=PATH in `weights` of [extract]", published
