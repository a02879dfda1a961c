"""Which files are archives, and the parts of one as a single file."""

import bisect
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from string import ascii_lowercase
from typing import BinaryIO, Literal, cast

from reelcache.errors import ReelcacheError
from reelcache.seals import digest
from reelcache.sources.files import File
from reelcache.urls import is_url

Kind = Literal["zip", "tar", "parquet"]

_EXTENSION = r"\.(?:zip|parquet|tar(?:\.(?:gz|bz2|xz))?|tgz)"
_WHOLE = re.compile(rf".+{_EXTENSION}", re.IGNORECASE)
# As `split` and 7-Zip name them: a.tar.gz.part-000, a.zip.001, a.tar.aa, or with no extension a_partaa.
_PART = re.compile(rf"(.+{_EXTENSION}[._-]?(?:part[._-]?)?|[^.]+[._-]part[._-]?)(\d{{1,6}}|[a-z]{{2}})", re.IGNORECASE)
_PART_IN_TEXT = re.compile(r"part[._-]?(?:\d{1,6}|[a-z]{2})(?![\w.])")
_NOT_PARTS = (".gz", ".xz", ".lz")


def is_archive(name: str) -> bool:
    """Whether it is the name of an archive, or of a part of one."""
    return bool(_WHOLE.fullmatch(name) or _part_of(name))


def may_be_a_folder(name: str) -> bool:
    """Of an archive's name. With no extension in it, as in ``train_part_0``, folders are called so too."""
    return re.search(_EXTENSION, name, re.IGNORECASE) is None


def may_name_an_archive(text: str) -> bool:
    """A quick look at much text."""
    lower = text.lower()
    return any(word in lower for word in (".zip", ".tar", ".tgz", ".parquet")) or (
        "part" in lower and _PART_IN_TEXT.search(lower) is not None
    )


def not_unpacked(archives: Sequence[str], media: Iterable[str]) -> list[str]:
    """Of a folder's archives, those with none of its ``media`` beside or below them. All are paths from the folder."""
    folders = {name[: name.rfind("/") + 1] for name in media} if archives else set()
    taken = {
        folder[: at + 1] for folder in folders for at in (-1, *(slash.start() for slash in re.finditer("/", folder)))
    }
    return [name for name in archives if name[: name.rfind("/") + 1] not in taken]


@dataclass(frozen=True)
class Archive:
    """A zip, a tar or a Parquet file. Until it is ``looked_at``, ``parts`` may be only those that were named."""

    parts: tuple[File, ...]

    @property
    def shown(self) -> str:
        """Its place, safe to print, and the same whichever parts are known."""
        first = self.parts[0]
        return first.shown.removesuffix(part[1]) + "*" if (part := _part_of(first.name)) else first.shown

    @property
    def stamp(self) -> str:
        return digest([part.stamp for part in self.parts])

    @property
    def size(self) -> int:
        return sum(part.size or 0 for part in self.parts)

    @property
    def is_local(self) -> bool:
        return not is_url(self.parts[0].place)

    def looked_at(self) -> "Archive":
        """With all its parts, and their sizes. A missing file raises ``FileNotFoundError``."""
        parts = [part.looked_at() for part in self.parts]
        if _part_of(parts[0].name):
            if self.parts[0].version is None:
                parts = [*reversed(list(_neighbours(parts[0], -1))), *parts, *_neighbours(parts[-1], 1)]
            numbers = [_number(part) for part in parts]
            first = 0 if parts[0].name[-1].isalpha() else min(numbers[0], 1)
            for before, after in pairwise([first - 1, *numbers]):
                if after != before + 1:
                    lacking = _numbered(parts[0], before + 1)
                    raise ReelcacheError(f"{lacking.shown} is missing. An archive needs all its parts.")
        return Archive(tuple(parts))

    def kind(self) -> Kind:
        """By its name, or where that has no extension by its first bytes."""
        if extensions := re.findall(_EXTENSION, self.parts[0].name.lower()):
            return cast(Kind, extensions[-1][1:]) if extensions[-1] in (".zip", ".parquet") else "tar"
        with self.open() as file:
            start = file.read(4)
        return "zip" if start == b"PK\x03\x04" else "parquet" if start == b"PAR1" else "tar"

    def open(self, **how: bool) -> BinaryIO:
        if len(self.parts) == 1:
            return self.parts[0].open(**how)
        if any(part.size is None for part in self.parts):
            raise ReelcacheError(f"The server does not tell the sizes of {self.shown}. Download the parts.")
        return cast(BinaryIO, _Joined(self.parts, how))


def archives_among(files: Mapping[str, File]) -> dict[str, Archive]:
    """The archives that these files make up, each under the key of its first part."""
    grouped: dict[str, dict[int, tuple[str, File]]] = defaultdict(dict)
    for key, file in files.items():
        grouped[Archive((file,)).shown].setdefault(_number(file), (key, file))
    ordered = [[parts[number] for number in sorted(parts)] for _, parts in sorted(grouped.items())]
    return {parts[0][0]: Archive(tuple(file for _, file in parts)) for parts in ordered}


def _part_of(name: str) -> tuple[str, str] | None:
    """What all parts' names begin with, and this one's number or letters."""
    match = None if name.lower().endswith(_NOT_PARTS) or _WHOLE.fullmatch(name) else _PART.fullmatch(name)
    return (match[1], match[2]) if match else None


def _number(file: File) -> int:
    _, counter = _part_of(file.name) or ("", "0")
    if counter.isdigit():
        return int(counter)
    first, second = map(ascii_lowercase.index, counter.lower())
    return 26 * first + second


def _numbered(part: File, number: int) -> File:
    _, counter = _part_of(part.name) or ("", "")
    if counter.isdigit():
        return part.with_ending(counter, str(number).zfill(len(counter) if counter[0] == "0" else 1))
    return part.with_ending(counter, "".join(ascii_lowercase[digit % 26] for digit in divmod(number, 26)))


def _neighbours(part: File, step: int) -> Iterator[File]:
    for number in count(_number(part) + step, step):
        if number < 0:
            return
        try:
            yield _numbered(part, number).looked_at()
        except FileNotFoundError:
            return
        except ReelcacheError as error:
            if getattr(error.__cause__, "status", None) == 403:  # How many servers say that they lack a file.
                return
            raise


class _Joined(io.RawIOBase):
    """One part is open at a time."""

    def __init__(self, parts: Sequence[File], how: dict[str, bool]) -> None:
        self._parts, self._how = parts, how
        self._starts = [0, *accumulate(part.size or 0 for part in parts)]
        self._position, self._current = 0, -1
        self._file: BinaryIO = io.BytesIO()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._starts[-1])[whence])
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        stop = self._starts[-1] if size is None or size < 0 else min(self._position + size, self._starts[-1])
        pieces = []
        while self._position < stop:
            number = bisect.bisect_right(self._starts, self._position) - 1
            if number != self._current:
                self._file.close()
                self._file, self._current = self._parts[number].open(**self._how), number
            self._file.seek(self._position - self._starts[number])
            if not (piece := self._file.read(min(stop, self._starts[number + 1]) - self._position)):
                break
            self._position += len(piece)
            pieces.append(piece)
        return b"".join(pieces)

    def close(self) -> None:
        self._file.close()
        super().close()
