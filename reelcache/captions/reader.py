"""The one reader of records, whether they are a table's rows, JSON objects or the rows of a Parquet file."""

from collections.abc import Mapping, Sequence
from typing import Any

from reelcache.captions.cells import printed_list
from reelcache.captions.conversations import CONVERSATION_KEYS, answers_in
from reelcache.captions.entries import CaptionEntry, CaptionFile
from reelcache.captions.layouts import (
    TIME_ROLES,
    Fields,
    Layout,
    MissingColumn,
    NoCaptionColumn,
    columns_hint,
    find_roles,
)
from reelcache.captions.record_spans import spans_in, units_of
from reelcache.captions.tables import column_key
from reelcache.captions.times import Span
from reelcache.captions.unread_times import UnreadTimes
from reelcache.errors import ReelcacheError


class Repeats(dict):
    """An object with a repeated key, of which ``json`` would silently keep the last value."""

    pairs: list[tuple[str, Any]]


class RecordReader:
    """Gathers records in ``found``. ``named`` is what ``--columns`` says, and ``what`` the file's word for a name."""

    def __init__(self, name: str, named: Mapping[str, str], *, what: str) -> None:
        self.found, self.named, self.what = CaptionFile(name), named, what
        self._known: dict[tuple[str, ...], tuple[Layout, dict[str, int]]] = {}
        self._unread: dict[tuple[str, ...], list[int]] = {}
        self._implied: dict[tuple[str, ...], Fields] = {}
        self._unread_times = UnreadTimes()
        self._has_turns = False

    def roles(self, names: tuple[str, ...]) -> dict[str, int]:
        """The index of each role among ``names``."""
        if names not in self._known:
            self._known[names] = find_roles(names, self.named)
        return self._known[names][1]

    def unread(self, names: tuple[str, ...]) -> list[int]:
        """The indices of the columns that may hold times which are not read. There are none if times are turned off."""
        if names not in self._unread:
            roles = self.roles(names)
            chosen = {**self._known[names][0].columns, **self.named}
            turned_off = any(chosen.get(role) == "" for role in TIME_ROLES)
            used = {index for role, index in roles.items() if role not in TIME_ROLES}
            self._unread[names] = [] if turned_off else [index for index in range(len(names)) if index not in used]
        return self._unread[names]

    def has_plain_rows(self, names: tuple[str, ...]) -> bool:
        """Whether they are an id and a caption, perhaps with a split and a category, that no layout rewrites."""
        roles = self.roles(names)
        is_simple = {"id", "caption"} <= roles.keys() <= {"id", "caption", "split", "category"}
        return is_simple and not self._known[names][0].marks and not self._implied_by(names)["turns"]

    def refusal(self, where: str, problem: str, names: Sequence[str]) -> ReelcacheError:
        return self.found.error(where, f"{problem} {columns_hint(names, what=self.what)}")

    def missing(self, where: str, role: str, names: Sequence[str]) -> ReelcacheError:
        if self.named.get(role):
            absent = MissingColumn(*self.refusal(where, f"there is no {self.named[role]!r}.", names).args)
            absent.role = role
            return absent
        problem = f"the header has no {role} column." if self.what == "columns" else f"there is no {role!r}."
        if role == "caption" and self.roles(tuple(names)).keys() & {"split", "category"}:
            problem += " For labels alone, add --columns caption=."
        error = self.refusal(where, problem, names)
        return NoCaptionColumn(*error.args) if role == "caption" else error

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
        fields["unread"] = [(names[index], values[index]) for index in self.unread(names)]
        if "caption" not in fields and self.named.get("caption") != "":
            inner = [
                value for key, value in record.items() if has_records(value) or (key, value) == ("annotations", [])
            ]
            if len(inner) == 1 and "caption" in required:
                fields["caption"] = inner[0]
            elif "caption" in required and (holders := _holders(record, column_key(self.named.get("caption", "")))):
                fields["caption"] = holders
        for role in required:
            if role not in fields and not (role == "caption" and self.only_labels(names)):
                raise self.missing(where, role, names)
        return self.adapt(where, names, fields)

    def adapt(self, where: str, names: tuple[str, ...], fields: Fields) -> Fields:
        """The fields as their layout means them, or none for a row to pass over."""
        try:
            adapted = self._known[names][0].adapt(fields | self._implied_by(names))
        except ValueError as error:
            raise self.found.error(where, str(error)) from None
        self.found.not_english += adapted is None
        return adapted or {}

    def _implied_by(self, names: tuple[str, ...]) -> Fields:
        """What the names say of all their records: the units of the times, and whether the captions are turns."""
        if names not in self._implied:
            read = {role: names[index] for role, index in self.roles(names).items()}
            self._implied[names] = {
                "per_second": units_of([read[role] for role in (*TIME_ROLES, "duration") if role in read]),
                "turns": read.get("caption", "").lower() in CONVERSATION_KEYS,
            }
        return self._implied[names]

    def text(self, where: str, value: Any) -> str:
        if type(value) not in (str, int, type(None)):
            raise self.found.error(where, f"expected text, but found {repr(value)[:60]}.")
        return "" if value is None else str(value)

    def add(self, where: str, item: Any, fields: Fields) -> CaptionEntry:
        if isinstance(item, list) and len(item) == 1:  # Conversations list their media.
            (item,) = item
        name, split, category = (self.text(where, one) for one in (item, fields.get("split"), fields.get("category")))
        captions, spans = self._captions(where, name, fields)
        written_by = self.text(where, fields["written_by"]) if "written_by" in fields else ""
        entry = self.found.add(where, name, captions, split, category, spans, written_by)
        if isinstance(item, int):
            entry.number = item
        return entry

    def finish(self) -> CaptionFile:
        """Check what only the whole file can show."""
        found = self.found
        seen = list(dict.fromkeys(name for names in self._known for name in names))
        read = {role: names[index] for names, (_, roles) in self._known.items() for role, index in roles.items()}
        for role, name in self.named.items():
            if name and role not in read and not (role == "caption" and self._has_turns):
                raise self.missing("--columns", role, seen)
        for role, other in (("start", "end"), ("end", "start")):
            if self.named.get(role) and other not in read and "duration" not in read:
                raise self.missing("--columns", other, seen)
        found.require_ordered_spans()
        if not any(entry.captions or entry.split or entry.category for entry in found.entries.values()):
            raise ReelcacheError(f"{found.name} has no captions. {columns_hint(seen, what=self.what)}")
        if times := self._unread_times.names():
            option = f"span={times[0]}" if len(times) == 1 else f"start={times[0]},end={times[1]}"
            raise ReelcacheError(
                f"{found.name} seems to have times under {' and '.join(map(repr, times))}. If they are seconds within "
                f"the items, add {option} to --columns. For captions of whole items, add span= with no name."
            )
        return found

    def _captions(self, where: str, item: str, fields: Fields) -> tuple[list[str], list[Span | None]]:
        listed = self._listed(where, fields.get("caption", []))
        captions: list[str] = []
        spans: list[Span | None] = []
        try:
            own_spans = spans_in(fields, len(listed))
        except ValueError as error:
            raise self.found.error(where, f"{error} To leave out all times, add span= to --columns.") from None
        for caption, span in zip(listed, own_spans, strict=True):
            answers = answers_in(caption) if isinstance(caption, dict) else None
            if fields.get("turns") and answers is None and "caption" not in self.named:
                problem = f"cannot tell whether {repr(caption)[:60]} is a prompt or an answer."
                raise self.found.error(where, f"{problem} Give each turn a 'role' of 'user' or 'assistant'.")
            if isinstance(caption, dict):
                self._has_turns |= answers is not None
                record = self.fields(where, caption, "caption") if answers is None else {"caption": answers}
                inner = self._captions(where, item, record)
                captions += inner[0]
                spans += [own or span for own in inner[1]]
            elif caption is None or isinstance(caption, str):
                captions.append(caption or "")
                spans.append(span)
            else:
                problem = f"expected a caption or a list of captions, but found {repr(fields['caption'])[:60]}."
                raise self.found.error(where, problem)
        if fields.get("unread") and captions and not any(spans):
            self._unread_times.add(item, fields["unread"])
        return captions, spans

    def _listed(self, where: str, given: Any) -> list[Any]:
        if isinstance(given, dict) and is_numbered(given):
            return [value for _, value in pairs(given)]
        try:
            printed = printed_list(given) if isinstance(given, str) else None
        except ValueError as error:
            raise self.found.error(where, str(error)) from None
        if printed is not None:
            return printed
        return given if isinstance(given, list) else [given]


def _holders(value: Any, key: str) -> list[dict[str, Any]]:
    """The objects directly inside ``value``, or in its lists, that have ``key`` at some depth."""
    inner = [one for part in value.values() for one in (part if isinstance(part, list) else [part])]
    return [one for one in inner if isinstance(one, dict) and (key in map(column_key, one) or _holders(one, key))]


def has_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def is_numbered(value: Mapping[str, Any]) -> bool:
    return all(map(str.isdigit, value))


def pairs(value: dict[str, Any]) -> list[tuple[str, Any]]:
    """An object's keys and values, with those of repeated keys."""
    return value.pairs if isinstance(value, Repeats) else list(value.items())
