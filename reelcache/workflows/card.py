"""Writes a packed store's data card: a README.md in the form of the Hugging Face Hub."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from reelcache.atomic import replace_file
from reelcache.cache_schema.maintenance.describe import describe_store
from reelcache.cache_schema.provenance import Provenance
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.listing import weights_licence
from reelcache.outputs import require_no_loss
from reelcache.seals import digest

UNNAMED = "USER/NAME"
_SIGNATURE = "\n<!-- Written by reelcache pack, which replaces it unless it is edited. {} -->\n"
_HUB_LICENCE = re.compile(
    r"cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|cc-by(-nc)?(-sa)?-3\.0|apache-2\.0|mit|bsd-[23]-clause|[al]?gpl-3\.0|"
    r"gpl-2\.0|mpl-2\.0|odc-by|odbl|pddl|cdla-permissive-[12]\.0|cdla-sharing-1\.0|c-uda|openrail|unlicense|unknown"
)
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?=\s)", re.MULTILINE)


def card_path(packed: str, repo: str, *, overwrite: bool = False) -> Path:
    """Where the card goes. A README that someone has written or edited is never replaced.

    A card bears its own checksum, so that it is also known in a fresh clone of the data set.
    """
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo, re.ASCII):
        raise UsageError(f"--repo {repo!r} is not of the form USER/NAME.")
    path = Path(packed).expanduser().parent / "README.md"
    if path.exists():
        saved = path.read_bytes()
        body = saved[: -len(_SIGNATURE.format(digest(b"")))]
        if saved != _signed(body):
            raise ReelcacheError(f"{path} exists, and the card would replace it. Pack into a folder of its own.")
        is_its_own = f"/{Path(packed).name}'".encode() in body
        require_no_loss(path, None if is_its_own else "it is the card of another pack", overwrite=overwrite)
    return path


def write_card(packed: str, repo: str, *, overwrite: bool = False) -> Path:
    """``repo`` is the data set's name on the Hub, for the lines that load it."""
    path, store = card_path(packed, repo, overwrite=overwrite), describe_store(packed)
    url = f"hf://datasets/{repo}/{Path(packed).name}"
    parts = [
        _metadata(store),
        f"# {_text(Path(packed).stem if repo == UNNAMED else repo.partition('/')[2])}",
        _text(store["description"] or "Features of videos or images, made with reelcache."),
        *_contents(store),
        *_loading(store, url),
        "## Licence",
        _text(store["licence"] or "No licence is stated."),
        "The weights that made the features have their own terms, as may the videos and the captions.",
        _table(
            ["Feature", "Licence of its weights"],
            (
                (name, weights_licence(Provenance.from_json(feature["provenance"])))
                for name, feature in store["features"].items()
            ),
        ),
        *(
            ["## Citation", _code(store["citation"], "bibtex" if store["citation"].startswith("@") else "text")]
            if store["citation"]
            else []
        ),
    ]
    replace_file(path, _signed(("\n\n".join(parts) + "\n").encode(errors="backslashreplace")))
    return path


def _signed(body: bytes) -> bytes:
    return body + _SIGNATURE.format(digest(body)).encode()


def _metadata(store: dict[str, Any]) -> str:
    """The Hub refuses a licence that is not on its list, unless it is called ``other``."""
    name = re.sub(r"[^a-z0-9.]+", "-", (store["licence"] or "unknown").lower())[:60].strip("-.") or "custom"
    licence = [f"license: {name}"] if _HUB_LICENCE.fullmatch(name) else ["license: other", f'license_name: "{name}"']
    return "\n".join(["---", *licence, "tags:", "- reelcache", "- features", "viewer: false", "---"])


def _contents(store: dict[str, Any]) -> list[str]:
    features, notes = store["features"], store["annotations"]
    rows = []
    for name, feature in features.items():
        fields = (
            f"{key}: {field['dtype']} ({', '.join(['rows', *map(str, field['row_shape'])])})"
            for key, field in feature["fields"].items()
        )
        counts = (f"{feature['counts'][key]:,}" for key in ("ok", "absent", "failed"))
        rows.append([name, feature["provenance"]["kind"], "; ".join(fields), *counts])
    parts = ["## Contents", _table(["Feature", "Kind", "Fields", "Items", "Absent", "Failed"], rows)]
    if notes["items"]:
        timed = f", of which {notes['timed_captions']:,} have a start and an end" if "timed_captions" in notes else ""
        parts.append(f"There are {notes['captions']:,} captions{timed}.")
        for model, count in notes.get("model_captions", {}).items():
            parts.append(f"**{count:,} of them were written by a model, {_text(model)}, and not by people.**")
        splits = (
            [split, f"{count:,}", *(f"{feature['splits'][split]:,}" for feature in features.values())]
            for split, count in notes["splits"].items()
        )
        parts.append(_table(["Split", "Items", *(f"With {name}" for name in features)], splits))
    parts.append("## How the features were made")
    for name, feature in features.items():
        made = {key: feature["provenance"][key] for key in ("kind", "settings", "identity")}
        lines = [f'  "{key}": {json.dumps(value, ensure_ascii=False)},' for key, value in made.items()]
        parts.append(f"### {_text(name)}")
        if feature["random_weights"]:
            parts.append("**Its weights are random: it is good for timing, and for nothing else.**")
        parts.append(_code("\n".join(["{", *lines, f'  "fingerprint": "{feature["fingerprint"]}"', "}"]), "json"))
        if feature["extend"]:
            parts += ["This makes it for other videos:", _code(feature["extend"], "sh")]
    return parts


def _loading(store: dict[str, Any], url: str) -> list[str]:
    lines = ["import reelcache", "", f"store = reelcache.open_store({url!r})", "annotations = store.annotations()"]
    if not (names := [name for name, feature in store["features"].items() if feature["counts"]["ok"]]):
        return ["## Load it", _code("\n".join(lines), "python")]
    lines += [f"feature = store[{names[0]!r}]", "arrays = feature[feature.ids[0]]"]
    return [
        "## Load it",
        _code("\n".join(lines), "python"),
        "Only what is read is fetched. This downloads one feature, with the captions:",
        _code(shlex.join(["reelcache", "pack", url, "--feature", names[0], "--out", f"{names[0]}.h5"]), "sh"),
    ]


def _text(text: str) -> str:
    """Shown as it is, and never as HTML or Markdown."""
    text = "\n".join(line.strip() for line in text.splitlines())
    return _MARKUP.sub(r"\\\g<0>", text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _code(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [[_text(" ".join(cell.split())) for cell in row] for row in (header, *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (lines[0], ["---"] * len(header), *lines[1:]))
