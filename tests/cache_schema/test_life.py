"""A store's life, with kills and half-made copies, against a plain dictionary."""

import contextlib
import functools
import os
import shutil
import uuid
import warnings
import wave

import fsspec
import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import reelcache
from reelcache.cache_schema.container import lease
from reelcache.cache_schema.container.bucket import BucketFolder
from reelcache.cache_schema.store import create_store

ITEMS = ("ant", "bee", "cat", "dog")  # Some sets of numbered ids would be refused as shifted by one.
IDS = st.sampled_from(ITEMS)
NAMES = st.sampled_from("abc")
KILLS = st.none() | st.integers(0, 12)
CHANGES = [*((os, name) for name in ("rename", "link", "unlink", "fsync")), (BucketFolder, "_write")]


def killed_at(step, call):
    """Make the call in a process that dies, with no clean-up, just before its ``step``-th change to a file."""
    if step is None:
        call()
        return False
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It warns of forking with threads.
        child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 9
    left = iter(range(step))

    def fatal(original):
        return lambda *arguments, **options: (
            os._exit(9) if next(left, None) is None else original(*arguments, **options)
        )

    for owner, name in CHANGES:
        setattr(owner, name, fatal(getattr(owner, name)))
    try:
        call()
        os._exit(0)
    finally:
        os._exit(1)


def state_of(location):
    """Each feature's levels (None for a failed item), each item's captions and split, and the withdrawn ids."""
    store = reelcache.open_store(location)
    levels = {}
    for name in store:
        store[name].require_undamaged()
        values = {id: round(store[name][id]["values"].item()) for id in store[name]}
        levels[name] = dict.fromkeys(store[name].records) | values
    notes = {id: (note.captions, note.split) for id, note in store.annotations().items()}
    return levels, notes, set(filter(store.contents.ledger.is_withdrawn, ITEMS))


def files_of(location):
    system, root = fsspec.url_to_fs(location, use_listings_cache=False)
    return {path.removeprefix(root): content for path, content in sorted(system.cat(system.find(root)).items())}


def put_files(location, files):
    system, root = fsspec.url_to_fs(location, **({} if "://" in location else {"auto_mkdir": True}))
    system.pipe({root + path: content for path, content in files.items()})
    return location


class Life(RuleBasedStateMachine):
    """Its stores lie in ``folder``, or in the ``bucket`` if there is one. ``firsts`` is shared by a test's lives."""

    def __init__(self, folder, firsts, bucket=None):
        super().__init__()
        self.folder, self.firsts, self.bucket = folder, firsts, bucket

    def new_place(self):
        return f"{self.bucket or self.folder}/{uuid.uuid4().hex}"

    @initialize(format=st.sampled_from(["hdf5", "zarr"]))
    def begin(self, format):
        """Extraction is the slow step, so each format's first store is made once and copied."""
        self.store, self.levels, self.notes, self.withdrawn, self.clock = self.new_place(), {}, {}, set(), 0
        self.folder.mkdir()
        if (format := "hdf5" if self.bucket else format) in self.firsts:
            put_files(self.store, self.firsts[format])
            self.levels["a"] = self.record(ITEMS[:3])
        else:
            create_store(self.store, format=format)
            self.extract("a", set(ITEMS[:3]), None)
            self.firsts[format] = files_of(self.store)

    def teardown(self):
        shutil.rmtree(self.folder, ignore_errors=True)

    def expected(self):
        return self.levels, self.notes, self.withdrawn

    def all_or_nothing(self, kill, call, levels, notes, withdrawn):
        if not killed_at(kill, call) or state_of(self.store) != self.expected():
            self.levels, self.notes, self.withdrawn = levels, notes, withdrawn

    def record(self, ids):
        """Write a new sound file for each id, and give their levels."""
        levels = {}
        for id in sorted(ids):
            self.clock += 1
            with wave.open(str(self.folder / f"{id}.wav"), "w") as file:
                file.setparams((1, 2, 16_000, 0, "NONE", ""))
                file.writeframes(np.full(4000 + self.clock, self.clock, "i2").tobytes())
            levels[id] = self.clock
        return levels

    @rule(name=NAMES, ids=st.sets(IDS, min_size=1), kill=KILLS)
    def extract(self, name, ids, kill):
        levels = self.record(ids)
        files, spec = [self.folder / f"{id}.wav" for id in ids], f"{name}=own_sound:Peak"
        call = functools.partial(reelcache.extract_features, files, self.store, spec, workers=1, segment_seconds=0)
        changed = {id for id in ids if any(items.get(id) for items in self.levels.values())}
        if len(changed) > 1:  # One changed file counts as edited, and a folder full of them as other files.
            with pytest.raises(reelcache.ReelcacheError, match="extracted from another file"):
                call()
            assert state_of(self.store) == self.expected()
            call = functools.partial(call, overwrite=True)
            for items in self.levels.values():
                items.update(dict.fromkeys(changed & items.keys()))
        if killed_at(kill, call):
            call()
        for id in ids - self.withdrawn:
            self.levels.setdefault(name, {})[id] = levels[id]

    @rule(
        ids=st.sets(IDS, min_size=1),
        split=st.sampled_from(["train", "val", "test"]),
        author=st.sampled_from(["ann", "bob"]),
        overwrite=st.booleans(),
        kill=KILLS,
    )
    def annotate(self, ids, split, author, overwrite, kill):
        """Each author has a file, which replaces that author's caption and leaves the other's."""
        self.clock += 1
        caption, notes = f"{author} {self.clock}", dict(self.notes)
        rows = "".join(f"{id},{caption},{split}\n" for id in sorted(ids))
        (file := self.folder / f"{author}.csv").write_text(f"id,caption,split\n{rows}")
        for id in ids - self.withdrawn:
            earlier = notes[id][0] if id in notes and not overwrite else ()
            by_author = {text.split()[0]: text for text in (*earlier, caption)}
            notes[id] = tuple(by_author.values()), split
        call = functools.partial(reelcache.annotate, self.store, [file], overwrite=overwrite)
        self.all_or_nothing(kill, call, self.levels, notes, self.withdrawn)

    @rule(id=IDS, kill=KILLS)
    def withdraw(self, id, kill):
        if not any(id in items for items in (self.notes, *self.levels.values())):
            with pytest.raises(reelcache.ReelcacheError, match="None of the ids"):
                reelcache.remove_items(self.store, [id])
            return
        *levels, notes = ({key: it[key] for key in it if key != id} for it in (*self.levels.values(), self.notes))
        levels = dict(zip(self.levels, levels, strict=True))
        call = functools.partial(reelcache.remove_items, self.store, [id])
        self.all_or_nothing(kill, call, levels, notes, self.withdrawn | {id})

    @precondition(lambda self: self.withdrawn)
    @rule(data=st.data(), kill=KILLS)
    def restore(self, data, kill):
        """It lets the item in again, and brings back nothing that the item had."""
        id = data.draw(st.sampled_from(sorted(self.withdrawn)))
        with pytest.raises(reelcache.ReelcacheError, match="None of the ids"):
            reelcache.restore_items(self.store, ["eel", *sorted(set(ITEMS) - self.withdrawn)])
        call = functools.partial(reelcache.restore_items, self.store, [id])
        self.all_or_nothing(kill, call, self.levels, self.notes, self.withdrawn - {id})

    @precondition(lambda self: self.levels)
    @rule(data=st.data(), kill=KILLS)
    def remove_feature(self, data, kill):
        name = data.draw(st.sampled_from(sorted(self.levels)))
        levels = {key: items for key, items in self.levels.items() if key != name}
        self.all_or_nothing(
            kill, lambda: reelcache.remove_feature(self.store, name), levels, self.notes, self.withdrawn
        )

    @precondition(lambda self: 0 < len(self.levels) < 3)
    @rule(data=st.data(), kill=st.none() | st.integers(0, 30))
    def rename(self, data, kill):
        old, new = (data.draw(st.sampled_from(sorted(names))) for names in (self.levels, {*"abc"} - {*self.levels}))
        call = functools.partial(reelcache.rename_feature, self.store, old, new)
        if killed_at(kill, call):
            found = state_of(self.store)[0]
            assert found.keys() & {old, new} and all(found[it] == self.levels[old] for it in found.keys() & {old, new})
            if old in found:
                call()
        self.levels[new] = self.levels.pop(old)

    @rule(kill=st.none() | st.integers(0, 60))
    def compact(self, kill):
        killed_at(kill, lambda: reelcache.compact_store(self.store))

    @rule(random=st.randoms(use_true_random=False).map(lambda random: np.random.default_rng(random.getrandbits(16))))
    def move_by_a_copy_that_is_used_too_early(self, random):
        whole, part, share = files_of(self.store), {}, random.choice([0.6, 0.9, 0.98])
        for path, content in whole.items():
            if (arrived := random.random() < share) or random.random() < 0.3:
                part[path] = content[: None if arrived else random.integers(40)]
        copy = put_files(self.new_place(), part)
        for call in (state_of, reelcache.verify_store, state_of, reelcache.compact_store, state_of):
            with contextlib.suppress(reelcache.ReelcacheError):
                assert call(copy) == self.expected() or call is not state_of
        self.store = put_files(copy, whole)
        assert reelcache.verify_store(self.store).ok

    @invariant()
    def it_holds_what_the_dictionary_does(self):
        assert state_of(self.store) == self.expected()


def live(folder, *, lives, steps, bucket=None):
    """A failure is not shrunk, which would take minutes."""
    lives, firsts = int(os.environ.get("EXAMPLES", lives)), {}
    limits = settings(max_examples=lives, stateful_step_count=steps, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Life(folder, firsts, bucket), settings=limits)


@pytest.mark.slow
def test_a_store_holds_what_a_dictionary_does(tmp_path):
    live(tmp_path / "life", lives=6, steps=20)


@pytest.mark.slow
def test_so_does_one_in_a_bucket(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.5)
    live(tmp_path / "life", lives=2, steps=8, bucket=bucket)
