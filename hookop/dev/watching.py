"""Waiting for a save. The file system's events say when to look, and the files themselves say what has changed."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import watchfiles

# Without an event too: for a change from before the watch began, and for mounts that send none.
_LOOK_SECONDS = 0.5
# An editor may save in several steps, and a formatter then saves again.
_QUIET_SECONDS, _MOST_ROUNDS = 0.1, 8

# It logs each event, which is another event where the log goes to a file in the folder.
logging.getLogger("watchfiles").setLevel(logging.WARNING)


class Watched(Protocol):
    def folders(self) -> set[Path]:
        """Those with files of interest. Their subfolders are not watched: one may be a whole virtualenv."""

    def changes(self) -> Mapping[Path, object]:
        """Each file that has changed, with a value that differs when it changes again."""


async def until_saved(*watched: Watched) -> list[Path]:
    """The files that have changed, once they have stopped changing."""

    def folders() -> set[Path]:
        return {folder for each in watched for folder in each.folders() if folder.is_dir()}

    def changes() -> dict[Path, object]:
        return {path: state for each in watched for path, state in each.changes().items()}

    while True:
        while not (found := changes()):
            await _next_event(folders())
        for _ in range(_MOST_ROUNDS):
            await asyncio.sleep(_QUIET_SECONDS)
            before, found = found, changes()
            if found == before:
                break
        if found:
            return sorted(found)


async def _next_event(folders: set[Path]) -> None:
    events = watchfiles.awatch(
        *folders,
        watch_filter=None,
        recursive=False,
        debounce=100,
        step=25,
        rust_timeout=int(_LOOK_SECONDS * 1000),
        yield_on_timeout=True,
    )
    try:
        async with contextlib.aclosing(events):
            await anext(events)
    except* (OSError, RuntimeError):  # a folder has just gone, or the system has no watch left to give
        await asyncio.sleep(_LOOK_SECONDS)
