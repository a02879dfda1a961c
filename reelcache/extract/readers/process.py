"""The program that a reader subprocess runs: decode the items it is sent, and send back their rows."""

import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reelcache.errors import ReelcacheError
from reelcache.extract.faults import name_error, program_fault, reason_for
from reelcache.extract.inputs import MediaInput
from reelcache.extract.media.events import Again, Done, Rows
from reelcache.extract.media.read import read_clip
from reelcache.extract.planning.identify import identify
from reelcache.extract.planning.items import Item
from reelcache.extract.readers.wire import Outbox, receive, send

_HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class ReaderSetup:
    """Sent once. ``preparers`` is a pickle of the extractors with a ``prepare`` step, which needs ``import_path``."""

    wants: Mapping[str, MediaInput]
    preparers: bytes
    import_path: list[str]
    reader: str
    accept_partial: bool
    threads: int


def serve(channel: socket.socket, outbox: Outbox) -> None:
    setup: ReaderSetup = receive(channel)
    sys.path.extend(folder for folder in setup.import_path if folder not in sys.path)
    preparers = pickle.loads(setup.preparers)
    send(channel, "ready")
    while True:
        orders: list[tuple[Item, tuple[str, ...]]] = receive(channel)
        for item, names in orders:
            try:
                _read(outbox, setup, preparers, item, names, alone=len(orders) == 1)
            except Exception as error:  # Whatever is the file's fault has become a Done by now.
                outbox.add(error if isinstance(error, ReelcacheError) else program_fault(item.id, name_error(error)))
                break
        outbox.flush()


def _read(
    outbox: Outbox, setup: ReaderSetup, preparers: dict[str, Any], item: Item, names: Sequence[str], *, alone: bool
) -> None:
    """Send the item's ``Source`` or why it has none, then its events.

    Unless the item is ``alone``, its messages may wait for those of later items.
    """
    try:
        outbox.add(identify(item))
    except OSError as error:
        outbox.add(f"cannot read the file: {error.strerror}")
        return
    if alone:  # If the file crashes this process, its failure is recorded under its source.
        outbox.flush()
    last_beat = time.monotonic()

    def heartbeat() -> None:
        nonlocal last_beat
        if (now := time.monotonic()) - last_beat > _HEARTBEAT_SECONDS:
            last_beat = now
            outbox.flush()

    faults: dict[str, str] = {}
    for event in read_clip(
        item.clip,
        {name: setup.wants[name] for name in names},
        reader=setup.reader,
        accept_partial=setup.accept_partial,
        threads=setup.threads,
        heartbeat=heartbeat,
    ):
        if isinstance(event, Again):
            faults.pop(event.key, None)
        elif event.key in faults:
            if isinstance(event, Rows):
                continue
            event = Done(event.key, "failed", faults[event.key])
        elif isinstance(event, Rows) and event.key in preparers:
            try:
                event = replace(event, data=preparers[event.key].prepare(event.data))
            except Exception as error:
                faults[event.key] = reason_for(error, preparers[event.key], item.id)
                continue
        outbox.add(event)
        if alone and isinstance(event, Done):  # A crash in the file's other streams then spares this feature.
            outbox.flush()


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    # A job scheduler signals every process of a job. Dying of that would be blamed on the file being read.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    try:
        channel, receipts = (socket.socket(fileno=int(number)) for number in sys.argv[2:4])
        serve(channel, Outbox(channel, receipts, int(sys.argv[4])))
    except (EOFError, ConnectionError):
        return
