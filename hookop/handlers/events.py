"""Kubernetes Events, which `kubectl describe` shows. They are queued, so these neither block nor fail a handler."""

import logging
import sys
from typing import Any

from hookop.handlers.execution import current_call
from hookop.handlers.manifests import each
from hookop.handlers.ownership import build_object_reference


def event(objs: Any, *, type: str, reason: str, message: str = "") -> None:  # noqa: A002 - the Event's own field
    """Post an Event about one object or several."""
    _post(objs, None, type, reason, message)


def info(objs: Any, *, reason: str, message: str = "") -> None:
    """Post a Normal Event about one object or several, which `kubectl describe` shows."""
    _post(objs, logging.INFO, "Normal", reason, message)


def warn(objs: Any, *, reason: str, message: str = "") -> None:
    """Post a Warning Event about one object or several, which `kubectl describe` shows."""
    _post(objs, logging.WARNING, "Warning", reason, message)


def exception(objs: Any, *, reason: str = "", message: str = "", exc: BaseException | None = None) -> None:
    """Post an Event about `exc`, or else about the exception that is being handled."""
    error = sys.exception() if exc is None else exc
    text = " ".join(filter(None, (message, "" if error is None else str(error))))
    _post(objs, logging.ERROR, "Error", reason or ("Error" if error is None else type(error).__name__), text)


def _post(objects: Any, level: int | None, event_type: str, reason: str, message: str) -> None:
    call = current_call.get(None)
    if call is None:
        raise LookupError("Events can be posted only from a handler, or from a task that one has started")
    posting, post = call.executor.settings.posting, call.executor.post_event
    if post is None or not posting.enabled or (level is not None and level < posting.level):
        return
    text = call.scrub(str(message))
    for manifest in each(objects):
        metadata = build_object_reference(manifest)
        header = {key: metadata.pop(key, None) for key in ("apiVersion", "kind")}
        post({**header, "metadata": metadata}, event_type, reason, text)
