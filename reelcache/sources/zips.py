"""The files in a zip."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from stat import S_ISLNK

from reelcache.errors import ReelcacheError
from reelcache.sources.archives import Archive
from reelcache.sources.entries import (
    EXPANDS_TOO_FAR,
    BrokenMember,
    Entry,
    broken,
    chunks_of,
    expands_too_far,
    unpacked_name,
)

_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError)


def zip_entries(archive: Archive) -> Iterator[Entry]:
    """In the order in which they lie, so that reading all of them never turns back."""
    with archive.open(needs_ranges=True) as file:
        try:
            opened = zipfile.ZipFile(file)
        except _DAMAGE as error:
            raise ReelcacheError(f"{archive.shown} cannot be read as a zip ({error}). Download it again.") from None
        members = sorted(opened.infolist(), key=lambda member: member.header_offset)
        problems = list(map(_problem, members))
        readable = (member for member, problem in zip(members, problems, strict=True) if not problem)
        if expands_too_far(sum(member.file_size for member in readable), archive.size):
            raise ReelcacheError(f"{archive.shown} {EXPANDS_TOO_FAR}.")
        for member, problem in zip(members, problems, strict=True):
            if not member.filename.endswith(("/", "\\")) and (name := unpacked_name(_name(member))):
                chunks = partial(_chunks, opened, member)
                yield broken(name, problem) if problem else Entry(name, member.file_size, chunks)


def _name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so."""
    if not member.flag_bits & _NAMED_IN_UTF8:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _problem(member: zipfile.ZipInfo) -> str:
    if S_ISLNK(member.external_attr >> 16):
        return "it is a link in its archive, and links are not followed"
    if member.flag_bits & _ENCRYPTED:
        return "it is encrypted. Unpack the archive yourself"
    # Python expands the other methods without a bound on memory.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "it is compressed with another method than deflate. Unpack the archive yourself"
    return f"it {EXPANDS_TOO_FAR}" if expands_too_far(member.file_size, member.compress_size) else ""


def _chunks(opened: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    try:
        with opened.open(member) as file:
            yield from chunks_of(file)
    except _DAMAGE as error:
        raise BrokenMember(f"it is damaged in its archive ({error or 'cut short'})") from None
