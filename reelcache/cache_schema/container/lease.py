"""Lets jobs take turns where there are no locks, with files that are created only if absent.

Turns are numbered, and the file with the highest number tells whose turn it is. Its holder keeps changing it, and
empties it at the end. A job that sees it stand still for long takes the holder for dead, so no clocks are compared.
"""

import logging
import re
import threading
import time
import uuid
from contextlib import suppress

from reelcache.cache_schema.container.files import names_in
from reelcache.cache_schema.container.folder import Folder
from reelcache.errors import ReelcacheError

logger = logging.getLogger(__name__)

TURNS = ".turns"
LEASE_SECONDS = 60.0
_RENEWALS_IN_A_LEASE = 12
_LOOKS_IN_A_LEASE = 60


def _name(turn: int) -> str:
    return f"{TURNS}/{turn:010d}"


def _sign_of_life() -> bytes:
    return uuid.uuid4().hex.encode()


class Lease:
    """One turn, as a context manager."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> "Lease":
        while True:
            self._turn = self._wait_for_the_last() + 1
            # The number may also have been free because it is long past, and its file deleted.
            if self._folder.create(_name(self._turn), _sign_of_life()) and (turns := self._turns())[-1] == self._turn:
                break
        for turn in turns[:-1]:
            self._folder.delete(_name(turn))
        self._renewer.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self.require_held()
        finally:
            self._ended.set()
            self._renewer.join()
            with suppress(ReelcacheError):  # The turn then runs out by itself.
                self._folder.replace(_name(self._turn), b"")

    def require_held(self) -> None:
        if self._turns()[-1] != self._turn:
            raise ReelcacheError(
                f"This job was out of touch with {self._folder.root} for {LEASE_SECONDS:.0f} seconds, and another "
                "has taken its turn to change the store. Run the command again."
            )

    def _turns(self) -> list[int]:
        names = names_in(self._folder.files, f"{self._folder.root}/{TURNS}")
        return sorted(int(name) for name in names if re.fullmatch(r"\d{10}", name)) or [0]

    def _wait_for_the_last(self) -> int:
        """The last turn's number, once it has ended or run out."""
        seen, seen_since = None, 0.0
        while True:
            asked_at, turn, sign = time.monotonic(), self._turns()[-1], b""
            with suppress(FileNotFoundError):
                sign = self._folder.files.read(f"{self._folder.root}/{_name(turn)}")
            if not sign:
                return turn
            if seen is None:
                logger.info("Waiting for another job that is changing %s", self._folder.root)
            if sign != seen:
                seen, seen_since = sign, time.monotonic()
            elif asked_at - seen_since > LEASE_SECONDS:
                return turn
            time.sleep(LEASE_SECONDS / _LOOKS_IN_A_LEASE)

    def _renew(self) -> None:
        while not self._ended.wait(LEASE_SECONDS / _RENEWALS_IN_A_LEASE):
            with suppress(ReelcacheError):  # If the trouble lasts, `require_held` finds out.
                self._folder.replace(_name(self._turn), _sign_of_life())
