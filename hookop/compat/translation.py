"""Giving effect to those of kopf's settings that hookop knows by another name."""

import hashlib
import re
from dataclasses import fields

from hookop.compat.annotations import PREFIX, Prefixed
from hookop.compat.diffbase import DiffBaseStorage, MultiDiffBaseStorage, StatusDiffBaseStorage
from hookop.compat.progress import flattened
from hookop.compat.settings import OperatorSettings, Persistence, Watching
from hookop.core.annotations import DEFAULT_NAME
from hookop.core.resources import Resource
from hookop.errors import OperatorError
from hookop.handlers import selectors
from hookop.handlers.settings import NetworkingSettings, WatchingSettings

_MAX_NAME = 40


def translate(settings: OperatorSettings) -> None:
    """kopf's None means no limit. Here a silent connection is always given up, so it means the default."""
    _parse_numbers(settings)
    watching, networking = settings.watching, settings.networking
    settings.execution.concurrency = settings.queueing.worker_limit or settings.execution.concurrency
    connect = networking.connect_timeout or NetworkingSettings().connect_timeout
    networking.connect_timeout = watching.connect_timeout or connect
    networking.request_timeout = networking.request_timeout or NetworkingSettings().request_timeout
    watching.page_size = watching.chunk_size or watching.page_size
    watching.server_timeout = watching.server_timeout or WatchingSettings().server_timeout
    if limits := [limit for limit in (watching.client_timeout, watching.inactivity_timeout) if limit]:
        # The server must end a quiet watch first, or each would count as a dead connection.
        watching.client_timeout = min(limits)
        watching.server_timeout = min(watching.server_timeout, max(min(limits) - 5, min(limits) / 2))


def _parse_numbers(settings: OperatorSettings) -> None:
    """Operators fill these from environment variables, and kopf puts several into a URL as they are."""
    for title in ("watching", "networking", "execution", "queueing"):
        group = getattr(settings, title)
        for each in fields(group):
            number = next((kind for kind in (float, int) if each.type in (kind, kind | None)), None)
            if number and isinstance(text := getattr(group, each.name), str):
                try:
                    setattr(group, each.name, number(text) if text else each.default)
                except ValueError:
                    raise OperatorError(f"settings.{title}.{each.name} must be a number, not {text!r}.") from None


def watch_query(watching: Watching, resource: Resource) -> dict[str, str]:
    """The selectors by which the API server is to filter one kind."""
    shard = next(selectors.applying(watching.shard_selectors, resource), None)
    return selectors.configured(watching, resource) | ({"shardSelector": shard} if shard else {})


def name_for(persistence: Persistence) -> str:
    """Operators that kopf kept apart by their prefixes must not share one progress under the default name."""
    storages = flattened(persistence.diffbase_storage, persistence.progress_storage)
    prefix = next((each.prefix for each in storages if isinstance(each, Prefixed) and each.prefix != PREFIX), None)
    if prefix is None:
        return DEFAULT_NAME
    name = re.sub(r"[^a-z0-9]+", "-", prefix.lower()).strip("-")
    if len(name) > _MAX_NAME:
        name = f"{name[: _MAX_NAME - 9]}-{hashlib.sha256(prefix.encode()).hexdigest()[:8]}"
    return name


def narrows_essence(persistence: Persistence) -> bool:
    """Whether the diff-base storage may leave out something that hookop counts as a change."""
    own = (DiffBaseStorage.build, StatusDiffBaseStorage.build, MultiDiffBaseStorage.build)
    return any(
        each.ignored_fields or type(each).build not in own
        for each in flattened(persistence.diffbase_storage)
        if isinstance(each, DiffBaseStorage)
    )
