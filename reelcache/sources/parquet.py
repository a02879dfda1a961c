"""The media that are embedded in a Parquet file, each under the name that it would have as a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from reelcache.captions.ids import MEDIA_EXTENSIONS, VIDEO_EXTENSIONS, extension_of
from reelcache.captions.layouts import find_roles
from reelcache.errors import ReelcacheError, import_extra
from reelcache.sources.archives import Archive
from reelcache.sources.entries import EXPANDS_TOO_FAR, BrokenMember, Entry, expands_too_far, unpacked_name

_BUFFER_BYTES = 8 << 20
_USUAL_EXTENSIONS = {"video": ".mp4", "audio": ".wav", "image": ".jpg"}


class MediaTable:
    """An open file. ``column`` is the one with its media, or ``None``: of several, the first that holds videos."""

    def __init__(self, archive: Archive, file: Any) -> None:
        self.file, self._archive, self._bytes_given = file, archive, 0
        extensions = {field.name: _extension_of_column(field) for field in file.schema_arrow}
        media = [name for name, extension in extensions.items() if extension]
        self.column = min(media, key=lambda name: extensions[name] not in VIDEO_EXTENSIONS, default=None)
        self._extension = extensions.get(self.column, "")
        leaves = {file.schema.column(index).path for index in range(file.metadata.num_columns)}
        self._bytes_column = f"{self.column}.bytes" if f"{self.column}.bytes" in leaves else self.column
        others = [name for name in extensions if name not in media and name in leaves]
        id_index = find_roles(others, {})[1].get("id")
        self._name_columns = [f"{self.column}.path"] if f"{self.column}.path" in leaves else []
        self._name_columns += [] if id_index is None else [others[id_index]]

    def names(self, group: int, first_row: int) -> list[str]:
        """Of a row group's media: the path beside the bytes, or else the row's id, or else the file's name and row."""
        table = self.file.read_row_group(group, columns=self._name_columns, use_threads=False).flatten()
        columns = [table[name].to_pylist() for name in self._name_columns]
        stem, names = self._archive.parts[0].name.partition(".parquet")[0], []
        for row in range(self.file.metadata.row_group(group).num_rows):
            written = (unpacked_name(str(column[row])) for column in columns if column[row] is not None)
            name = next(filter(None, written), f"{stem}/{first_row + row}")
            names.append(name if extension_of(name) else name + self._extension)
        return names

    def all_names(self) -> list[str]:
        names: list[str] = []
        for group in range(self.file.num_row_groups):
            names += self.names(group, len(names))
        return names

    def entries(self) -> Iterator[Entry]:
        """The bytes of a row group are fetched only once one of its entries is read."""
        first_row = 0
        for group in range(self.file.num_row_groups if self.column else 0):
            names, contents = self.names(group, first_row), enumerate(self._contents(group))
            first_row += len(names)
            for row, name in enumerate(names):
                yield Entry(name, None, partial(self._chunks, contents, row))

    def _contents(self, group: int) -> Iterator[Any]:
        for batch in self.file.iter_batches(1, [group], [self._bytes_column], use_threads=False):
            yield batch[0][0] if self._bytes_column == self.column else batch[0].flatten()[0][0]

    def _chunks(self, contents: Iterator[tuple[int, Any]], row: int) -> Iterator[bytes]:
        with _naming_damage(self._archive):
            content = next(content for number, content in contents if number == row)
        if not content.is_valid:
            raise BrokenMember("its row holds no bytes")
        self._bytes_given += len(buffer := content.as_buffer())  # Rows may all point at one value.
        if expands_too_far(self._bytes_given, self._archive.size):
            raise ReelcacheError(f"{self._archive.shown} {EXPANDS_TOO_FAR}.")
        yield buffer


@contextmanager
def media_table(archive: Archive) -> Iterator[MediaTable]:
    parquet = import_extra("pyarrow.parquet", extra="parquet")
    with archive.open(needs_ranges=True, in_pieces=True) as stream, _naming_damage(archive):
        file = parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        expanded = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        if expands_too_far(expanded + file.metadata.num_rows, archive.size):
            raise ReelcacheError(f"{archive.shown} {EXPANDS_TOO_FAR}.")
        yield MediaTable(archive, file)


def parquet_entries(archive: Archive) -> Iterator[Entry]:
    with media_table(archive) as table:
        yield from table.entries()


@contextmanager
def _naming_damage(archive: Archive) -> Iterator[None]:
    arrow = import_extra("pyarrow", extra="parquet")
    try:
        yield
    except FileNotFoundError:
        raise
    except (arrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ReelcacheError(f"{archive.shown} cannot be read as Parquet ({error}). Download it again.") from None


def _extension_of_column(field: Any) -> str:
    """What its files would end in, or nothing unless it holds media. Plain bytes count if their name says so."""
    name, kind = field.name.lower(), str(field.type)
    is_struct = kind.startswith("struct<") and any(part.name == "bytes" for part in field.type)
    if not is_struct and kind not in ("binary", "large_binary", "binary_view"):
        return ""
    if f".{name}" in MEDIA_EXTENSIONS:
        return f".{name}"
    usual = next((extension for word, extension in _USUAL_EXTENSIONS.items() if word in name), "")
    return usual or (".mp4" if is_struct or name in ("bytes", "data", "content", "media", "clip", "file") else "")
