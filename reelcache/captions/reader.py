"""The one reader of records, whether they are a table's rows, JSON objects or the rows of a Parquet file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from reelcache.captions.entries import CaptionEntry, CaptionFile
from reelcache.captions.layouts import Fields, Layout, MissingColumn, columns_hint, find_roles
from reelcache.captions.times import Span, parse_seconds
from reelcache.errors import ReelcacheError

_PAIR = re.compile(r"[\[(]\s*([^,\s]+),\s*([^,\s]+)\s*[\])]")
_OTHER_UNITS = re.compile(r"(?i:(?:^|[\W_])(?:ms|millis\w*|frames?)\b)|[a-z](?:Ms|Frames?)$")


class Repeats(dict):
    """An object with a repeated key, of which ``json`` would silently keep the last value."""

    pairs: list[tuple[str, Any]]


class RecordReader:
    """Gathers records in ``found``. ``named`` is what ``--columns`` says, and ``what`` the file's word for a name."""

    def __init__(self, name: str, named: Mapping[str, str], *, what: str) -> None:
        self.found, self.named, self.what = CaptionFile(name), named, what
        self._known: dict[tuple[str, ...], tuple[Layout, dict[str, int]]] = {}

    def roles(self, names: tuple[str, ...]) -> dict[str, int]:
        """The index of each role among ``names``."""
        if names not in self._known:
            self._known[names] = find_roles(names, self.named)
        return self._known[names][1]

    def refusal(self, where: str, problem: str, names: Sequence[str]) -> ReelcacheError:
        return self.found.error(where, f"{problem} {columns_hint(names, what=self.what)}")

    def missing(self, where: str, role: str, names: Sequence[str]) -> ReelcacheError:
        if self.named.get(role):
            error = MissingColumn(*self.refusal(where, f"there is no {self.named[role]!r}.", names).args)
            error.role = role
            return error
        problem = f"the header has no {role} column." if self.what == "columns" else f"there is no {role!r}."
        if role == "caption" and self.roles(tuple(names)).keys() & {"split", "category"}:
            problem += " For labels alone, add --columns caption=."
        return self.refusal(where, problem, names)

    def only_labels(self, names: tuple[str, ...]) -> bool:
        """Whether there surely are labels and no captions: an unknown column might hold captions."""
        roles = self.roles(names)
        if self.named.get("caption") or not roles.keys() & {"split", "category"}:
            return False
        unread = [name for index, name in enumerate(names) if name and index not in roles.values()]
        return not unread or "caption" in self.named or bool(self.named.get("category"))

    def require_header(self, where: str, names: tuple[str, ...]) -> dict[str, int]:
        """The roles of a table's columns, which must have an id and captions or labels."""
        roles = self.roles(names)
        for role in (*filter(self.named.get, self.named), "id", "caption"):
            if role not in roles and not (role == "caption" and self.only_labels(names)):
                raise self.missing(where, role, names)
        return roles

    def fields(self, where: str, record: Any, *required: str) -> Fields:
        """An object's values by role. A list of objects inside it stands for its captions, if it has no others."""
        if not isinstance(record, dict):
            problem = f"expected an object with an id and a caption, but found {repr(record)[:60]}."
            raise self.found.error(where, problem)
        if isinstance(record, Repeats):
            raise self.found.error(where, "a key appears twice in one record. Give several captions as a list.")
        names, values = tuple(record), list(record.values())
        fields = {role: values[index] for role, index in self.roles(names).items()}
        if "caption" not in fields and self.named.get("caption") != "":
            inner = [
                value for key, value in record.items() if has_records(value) or (key, value) == ("annotations", [])
            ]
            if len(inner) == 1 and "caption" in required:
                fields["caption"] = inner[0]
        for role in required:
            if role not in fields and not (role == "caption" and self.only_labels(names)):
                raise self.missing(where, role, names)
        return self.adapt(where, names, fields)

    def adapt(self, where: str, names: tuple[str, ...], fields: Fields) -> Fields:
        """The fields as their layout means them, or none for a row to pass over."""
        try:
            adapted = self._known[names][0].adapt(fields)
        except ValueError as error:
            raise self.found.error(where, str(error)) from None
        self.found.not_english += adapted is None
        return adapted or {}

    def text(self, where: str, value: Any) -> str:
        if type(value) not in (str, int, type(None)):
            raise self.found.error(where, f"expected text, but found {repr(value)[:60]}.")
        return "" if value is None else str(value)

    def add(self, where: str, item: Any, fields: Fields) -> CaptionEntry:
        captions, spans = self._captions(where, fields)
        name, split, category = (self.text(where, one) for one in (item, fields.get("split"), fields.get("category")))
        entry = self.found.add(where, name, captions, split, category, spans)
        if isinstance(item, int):
            entry.number = item
        return entry

    def finish(self) -> CaptionFile:
        """Check what only the whole file can show."""
        found = self.found
        seen = list(dict.fromkeys(name for names in self._known for name in names))
        read = {role: names[index] for names, (_, roles) in self._known.items() for role, index in roles.items()}
        for role, name in self.named.items():
            if name and role not in read:
                raise self.missing("--columns", role, seen)
        for role, other in (("start", "end"), ("end", "start")):
            if self.named.get(role) and other not in read:
                raise self.missing("--columns", other, seen)
            if _OTHER_UNITS.search(read.get(role, "")):
                raise found.error("--columns", f"{read[role]!r} does not seem to hold seconds. Convert it to seconds.")
        found.require_ordered_spans()
        if not any(entry.captions or entry.split or entry.category for entry in found.entries.values()):
            raise ReelcacheError(f"{found.name} has no captions. {columns_hint(seen, what=self.what)}")
        own_times = any("start" in layout.columns for layout, _ in self._known.values()) or "start" in self.named
        starts = [name for name in seen if re.search("(?i)start|begin", name)]
        if starts and not own_times and not any(entry.spans for entry in found.entries.values()):
            found.warnings.append(
                f"{found.name} has {starts[0]!r}, but no start and end in seconds, so its captions are of whole items. "
                "--columns start=NAME,end=NAME names them."
            )
        return found

    def _captions(self, where: str, fields: Fields) -> tuple[list[str], list[Span | None]]:
        given = fields.get("caption", [])
        if isinstance(given, dict) and is_numbered(given):
            given = [value for _, value in pairs(given)]
        listed = given if isinstance(given, list) else [given]
        captions: list[str] = []
        spans: list[Span | None] = []
        for caption, span in zip(listed, self._spans(where, fields, len(listed)), strict=True):
            if isinstance(caption, dict):
                inner = self._captions(where, self.fields(where, caption, "caption"))
                captions += inner[0]
                spans += [own or span for own in inner[1]]
            elif caption is None or isinstance(caption, str):
                captions.append(caption or "")
                spans.append(span)
            else:
                raise self.found.error(
                    where, f"expected a caption or a list of captions, but found {repr(given)[:60]}."
                )
        return captions, spans

    def _spans(self, where: str, fields: Fields, count: int) -> list[Span | None]:
        """The span of each of ``count`` captions, from a start and an end, a pair, or lists of either."""
        given = fields.get("span")
        if "start" in fields and "end" in fields:
            start, end = fields["start"], fields["end"]
            if not (isinstance(start, list) and isinstance(end, list)):
                return [self._span(where, [start, end])] * count
            given = [[*start[index : index + 1], *end[index : index + 1]] for index in range(max(len(start), len(end)))]
        elif isinstance(given, str) and (match := _PAIR.fullmatch(given)):
            given = list(match.groups())
        if not (count and given and isinstance(given, list)):
            return [None] * count
        if not isinstance(given[0], list):
            return [self._span(where, given)] * count
        if len(given) != count:
            raise self.found.error(where, f"there are {count} captions, but {len(given)} pairs of times.")
        return [self._span(where, pair) for pair in given]

    def _span(self, where: str, pair: Any) -> Span | None:
        written = ["" if time is None else str(time).strip() for time in pair] if isinstance(pair, list) else []
        if written == ["", ""]:
            return None
        try:
            if len(written) != 2 or "" in written:
                raise ValueError(f"expected a start and an end, but found {repr(pair)[:60]}.")
            return parse_seconds(written[0]), parse_seconds(written[1])
        except ValueError as error:
            raise self.found.error(where, f"{error} To leave out all times, add --columns start=,end=.") from None


def has_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def is_numbered(value: Mapping[str, Any]) -> bool:
    return all(map(str.isdigit, value))


def pairs(value: dict[str, Any]) -> list[tuple[str, Any]]:
    """An object's keys and values, with those of repeated keys."""
    return value.pairs if isinstance(value, Repeats) else list(value.items())
