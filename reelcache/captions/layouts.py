"""Which column or key holds what: the usual names, the data sets that differ from them, and ``--columns``."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from reelcache.captions.conversations import CONVERSATION_KEYS, MEDIA_KEYS
from reelcache.captions.tables import column_key, find_columns
from reelcache.captions.times import TIME_COLUMNS, parse_seconds
from reelcache.errors import ReelcacheError, UsageError, unknown

Fields = dict[str, Any]
"""One row's or record's values, by role."""

ROLES = ("id", "caption", "start", "end", "span", "split", "category")
TIME_ROLES = ("start", "end", "span")

# The accepted names of each column or key, as column keys, the best first.
# "id" comes after "videoid" because a file that has both numbers its captions with it.
_IDS = "videoid imageid clipid itemid id video image imagename videoname filename file clip vid item name path"
_CAPTIONS = "caption captions sentence sentences description text comment prediction raw"
FIELDS: dict[str, tuple[str, ...]] = {
    "id": tuple(_IDS.split()),
    "caption": (*_CAPTIONS.split(), *CONVERSATION_KEYS),
    "split": ("split", "subset", "set"),
    "category": ("category", "categoryid"),
    "start": (*TIME_COLUMNS["start"], "startms", "starttimems"),
    "end": (*TIME_COLUMNS["end"], "endms", "endtimems"),
    "duration": ("duration",),
    "moment": ("timestampsec", "timestampseconds"),
    "span": ("timestamps", "timestamp", "segment", "segments", "span"),
    "file": ("filename",),
    "cocoid": ("cocoid",),
}


@dataclass(frozen=True)
class Layout:
    """A file that has all of ``marks`` takes its roles from ``columns``, where "" turns a role off.

    ``adapt`` rewrites each record. It returns ``None`` for a row in another language, or raises ``ValueError``.
    """

    marks: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    adapt: Callable[[Fields], Fields | None] = lambda fields: fields


def _msvd(fields: Fields) -> Fields | None:
    """A clip is named after its place in the source video."""
    if str(fields["language"]).lower() != "english":
        return None
    start, end = (parse_seconds(str(fields[role])) for role in ("from", "to"))
    if not (fields.get("id") and start.is_integer() and end.is_integer()):
        raise ValueError(f"expected a VideoID and whole seconds, but found {fields.get('id')!r}, {start:g}, {end:g}.")
    return fields | {"id": f"{fields['id']}_{start:.0f}_{end:.0f}"}


def _charades(fields: Fields) -> Fields:
    text = fields.get("caption")
    return fields | {"caption": text.split(";")} if isinstance(text, str) else fields


def _didemo(fields: Fields) -> Fields:
    """Each annotator chose a first and a last piece of five seconds. The commonest choice counts."""
    if "votes" not in fields:
        return fields
    try:
        votes = Counter((parse_seconds(str(first)), parse_seconds(str(last))) for first, last in fields["votes"])
        ((first, last), _), *_ = votes.most_common()
    except (TypeError, ValueError):
        raise ValueError("expected 'times' to list pairs of whole numbers, as in DiDeMo.") from None
    return {"start": 5 * first, "end": 5 * last + 5} | fields


_WHOLE = dict.fromkeys(TIME_ROLES, "")
LAYOUTS = {
    "MSVD": Layout(
        ("videoid", "start", "end", "language", "description"),
        {**_WHOLE, "from": "start", "to": "end", "language": "language"},
        _msvd,
    ),
    # Its times are those of the clip in the video that it was cut from.
    "MSR-VTT": Layout(("videoid", "starttime", "endtime", "url"), _WHOLE),
    "VATEX": Layout(("videoid", "encap"), {"caption": "encap"}),
    "Charades": Layout(("id", "script", "descriptions"), {"caption": "descriptions"}, _charades),
    "WebVid": Layout(("videoid", "name", "pagedir"), {"caption": "name"}),
    "DiDeMo": Layout(("video", "description", "times"), {"id": "video", "votes": "times"}, _didemo),
    # In other files a column of this name may well name a person.
    "reelcache export": Layout(("id", "split", "category", "captions", "writtenby"), {"written_by": "writtenby"}),
}
_USUAL = Layout()


class MissingColumn(ReelcacheError):
    """The file has no column or key of the name that ``--columns`` gives for ``role``."""

    role = ""


class NoCaptionColumn(ReelcacheError):
    """A header or record has no captions under any usual name."""


def parse_columns(columns: str | Mapping[str, str] | None) -> dict[str, str]:
    """Check ``id=COL,caption=COL`` or its mapping. A role that is given no name is not read."""
    if isinstance(columns, str):
        parts = [part.partition("=") for part in columns.split(",") if part.strip()]
        if not all(equals for _, equals, _ in parts):
            raise UsageError(f"--columns {columns!r} is not of the form id=COL,caption=COL.")
        pairs = [(role, name) for role, _, name in parts]
    else:
        pairs = list((columns or {}).items())
    named: dict[str, str] = {}
    for role, name in ((role.strip().lower(), str(name).strip()) for role, name in pairs):
        if role not in ROLES:
            raise UsageError(f"--columns: {unknown('role', role, ROLES)}")
        if named.setdefault(role, name) != name:
            raise UsageError(f"--columns gives {role} as both {named[role]!r} and {name!r}. Keep one.")
    if named.get("span") and (named.get("start") or named.get("end")):
        raise UsageError("--columns gives both a span, and a start or an end. Keep one.")
    return named


def find_roles(names: Sequence[str], named: Mapping[str, str]) -> tuple[Layout, dict[str, int]]:
    """The layout that ``names`` belong to, and the index of each role that they have."""
    keys = set(map(column_key, names))
    layout = next((one for one in LAYOUTS.values() if keys.issuperset(one.marks)), _USUAL)
    if layout is LAYOUTS["MSVD"] and any(map(named.get, TIME_ROLES)):
        layout = _USUAL
    chosen = {**layout.columns, **named}
    if named.keys() & {"start", "end"}:
        chosen = {"span": "", "moment": ""} | chosen
    elif "span" in named:
        chosen |= {"start": "", "end": "", "moment": "", "votes": ""}
    given = find_columns(names, {role: (column_key(name),) for role, name in chosen.items() if name})
    given |= {role: names.index(name) for role, name in named.items() if name and name in names}
    free = ["" if index in given.values() else name for index, name in enumerate(names)]
    usual = {role: aliases for role, aliases in FIELDS.items() if role not in chosen}
    if "id" in usual and keys.intersection(CONVERSATION_KEYS):
        usual["id"] = (*MEDIA_KEYS, *usual["id"])
    roles = find_columns(free, usual) | given
    if "span" in given:
        roles["moment"] = given["span"]  # For values that are not pairs.
    if "start" not in roles or "end" in roles:
        roles.pop("duration", None)  # It is the video's own.
    if "written_by" in roles and ("caption" not in roles or column_key(names[roles["caption"]]) != "captions"):
        del roles["written_by"]  # It says nothing of the text in another column.
    return layout, roles


def find_values(record: Mapping[str, Any], named: Mapping[str, str]) -> Fields:
    values = list(record.values())
    return {role: values[index] for role, index in find_roles(list(record), named)[1].items()}


def columns_hint(names: Iterable[str], *, what: str = "columns") -> str:
    """The end of every refusal of a layout: the names that were seen, and the option that says what they hold."""
    listed = [repr(name[:40]) for name in names]
    shown = ", ".join(listed[:40]) + (f" and {len(listed) - 40:,} more" if len(listed) > 40 else "")
    return (
        f"Its {what} are {shown or 'none'}. "
        "Say which is which with --columns id=NAME,caption=NAME (and start, end, span, split or category)."
    )
