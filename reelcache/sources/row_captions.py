"""The captions of a Parquet file, each tied to the media in its own row."""

from collections.abc import Mapping

from reelcache.captions.caption_parquet import read_parquet_rows
from reelcache.captions.entries import CaptionFile
from reelcache.sources.archives import Archive
from reelcache.sources.parquet import media_table


def read_row_captions(archive: Archive, named: Mapping[str, str], *, without_media: bool) -> CaptionFile | None:
    """A file that embeds no media is passed over, unless it is wanted ``without_media`` too."""
    with media_table(archive) as table:
        if table.column is None and not without_media:
            return None
        names = table.all_names() if table.column and "id" not in named else None
        return read_parquet_rows(table.file, archive.shown, named, names)
