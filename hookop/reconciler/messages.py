"""What the log says about an object as a whole."""

import shlex
from collections.abc import Collection
from typing import Any

from hookop.core.converted import UnconvertedError
from hookop.core.declarations import Reason
from hookop.core.ledger import Tally
from hookop.core.planner import Resumes, Run
from hookop.core.progress import Attempts, Progress
from hookop.core.resources import Resource
from hookop.core.snapshot import Snapshot
from hookop.core.storage import NewerProgressError, UnreadableProgressError
from hookop.core.trust import Doubt
from hookop.handlers.catalog import ResourceHandlers
from hookop.handlers.objects import HandlerObject
from hookop.reconciler.passes import NOUNS


def recovery_hint(error: Exception, snapshot: Snapshot, resource: Resource) -> str:
    if isinstance(error, UnconvertedError):
        return f"Not handled, because {error}"
    if not isinstance(error, UnreadableProgressError):
        return f"Not handled until it is made smaller: {error}."
    metadata, key = snapshot.body["metadata"], snapshot.keys.progress
    where = ["-n", metadata["namespace"]] if metadata.get("namespace") else []
    command = shlex.join(["kubectl", "annotate", *where, resource.name, metadata["name"], f"{key}-"])
    upgrade = "Upgrade hookop, or start" if isinstance(error, NewerProgressError) else "Start"
    return (
        f"Not handled, because the annotation {key} cannot be read: {error}. "
        f"{upgrade} the object over, create handlers included, with: {command}"
    )


def superseded(target: HandlerObject, snapshot: Snapshot, progress: Progress | None, resumes: Resumes) -> None:
    """Rule 9: say what deletion has cut short."""
    if progress is None or progress.deletion:
        return
    reason = Reason.UPDATE if progress.created else Reason.CREATE
    attempts = []
    for key, record in progress.handlers.items():
        view = snapshot.view(record.path, key)
        if record.skipped:
            continue
        if reason is Reason.UPDATE and record.base:
            attempts.append(Attempts() if record.has_news(view) else record.attempts)
        elif reason is Reason.CREATE and (record.owes_create or record.attempts.ended):
            attempts.append(Attempts() if record.creation_owed(view) else record.attempts)
    tallies = {
        reason: Tally.of(each for each in attempts if each.unfinished or each.ended),
        Reason.RESUME: Tally.of(record.attempts for record in resumes.values() if record),
    }
    for cause, tally in tallies.items():
        if tally.left:
            target.logger(seq=snapshot.seq).info("%s superseded by deletion: %s", NOUNS[cause], tally)


def released(target: HandlerObject, handlers: ResourceHandlers) -> None:
    if any(Reason.DELETE in handler.reasons for handler in handlers.changing):
        target.logger().warning("Released without cleanup: it no longer matches any delete handler's filters")


def warn_of_name_clash(target: HandlerObject, foreign_ids: Collection[str]) -> None:
    """For records that have appeared since this process started, which no upgrade can explain."""
    if foreign_ids:
        target.logger().warning(
            "Another operator of the same name keeps progress here, for %s, and each undoes the other's. "
            "Give one of them a --name of its own.",
            ", ".join(sorted(foreign_ids)),
        )


def warn_of_twin(target: HandlerObject) -> None:
    target.logger().warning(
        "Not released again: another operator of the same name, with other filters, keeps taking it up. "
        "Give one of them a --name of its own."
    )


def warn_of_rollbacks(target: HandlerObject, doubt: Doubt, streak: int, delay: float) -> None:
    target.logger().warning(
        "%s, %d times in a row; the next time waits %gs. Take hookop's annotations out of what it copies from.",
        doubt,
        streak,
        delay,
    )


def warn_of_restless_inputs(target: HandlerObject, run: Run[Any], streak: int, delay: float) -> None:
    target.logger(handler=run.handler.id).warning(
        "It has run %d times in a row for its inputs (%s); the next such run waits %gs. "
        'If it writes to what it picks, write only what differs, or pick a "field".',
        streak,
        run.cause,
        delay,
    )
