"""What is known about each handler of one object, and what one outcome does to that."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from msgspec import Struct, field
from msgspec.structs import replace

from hookop.core.baseline import Baseline
from hookop.core.basis import Basis
from hookop.core.documents import Path
from hookop.core.inputs import Inputs
from hookop.core.snapshot import View

# The log has the whole error; progress has many records to fit.
_MAX_ERROR_LENGTH = 400
# A delay of zero means now, but not for ever: after so many failures the least delay grows to a second.
_FREE_RETRIES = 10
# Keeps an infinite delay storable.
_MAX_DELAY = 10 * 365 * 86_400.0
# More half-applied values than this in a row are taken for one that is not known.
_MAX_TRIED = 4

UNKNOWN_VALUE = "?"
"""In place of a digest: a value that an attempt may have acted on, of which nothing is known."""


class State(StrEnum):
    IDLE = "idle"  # nothing is owed, though the handler has not run for this value
    PENDING = "pending"  # an attempt is owed or under way
    RETRYING = "retrying"
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # for good: only a change or a trigger gives it another try


_UNFINISHED, _TROUBLED = (State.PENDING, State.RETRYING), (State.RETRYING, State.FAILED)


class Attempts(Struct, frozen=True, kw_only=True):
    """How a handler or a sub-handler has fared with one value of its scope."""

    state: State = State.PENDING
    failures: int = 0
    started: float | None = None
    ended: float | None = None
    due: float | None = None
    error: str | None = None

    @property
    def unfinished(self) -> bool:
        return self.state in _UNFINISHED

    def waits(self, now: float) -> bool:
        return self.state is State.RETRYING and self.due is not None and self.due > now


class Record(Struct, frozen=True, kw_only=True):
    path: Path = ()
    """The watched field; empty for the essence."""
    seq: int
    digest: str
    attempts: Attempts = Attempts()
    base: str | None = None
    """Key into the bases. None for a handler that does not follow updates."""
    owes_create: bool = False
    echo: str | None = None
    """The digest that the operator's own patches give the scope; seeing it is no news."""
    skipped: Basis | None = None
    """What its filters went by when they kept it from running."""
    tried: tuple[str, ...] = ()
    """Keys into the bases: what attempts since the last success may have applied. Only filters on `old` need them."""
    subs: Mapping[str, Attempts] = field(default_factory=dict)
    inputs: Inputs | None = None
    """What else the attempts are about, for a handler that has more than its scope."""
    cause: str | None = None
    """Which of the inputs has made it due, until it succeeds or its scope moves."""

    @property
    def values(self) -> tuple[str, ...]:
        """All its keys into the bases."""
        return (self.base, *self.tried) if self.base else ()

    @property
    def troubled(self) -> bool:
        return self.attempts.state in _TROUBLED

    def having_tried(self, key: str) -> "Record":
        if key in self.tried:
            return self
        tried = (*self.tried, key)
        if len(tried) > _MAX_TRIED:
            tried = tuple(dict.fromkeys((UNKNOWN_VALUE, *tried[1 - _MAX_TRIED :])))
        return replace(self, tried=tried)

    def moved(self, view: View) -> bool:
        """The number catches what values hide (A, B, A); the digest, what no webhook stamped."""
        return self.seq != view.seq or self.digest != view.digest

    def has_news(self, view: View) -> bool:
        """The scope has moved, and not just by the operator's own patches."""
        return self.moved(view) and view.digest != self.echo

    def behind(self, view: View) -> bool:
        return self.has_news(view) or self.attempts.unfinished

    def creation_owed(self, view: View) -> bool:
        return self.owes_create and (self.attempts.state is not State.FAILED or self.has_news(view))


class Progress(Struct, frozen=True, kw_only=True, eq=False):
    uid: str
    created: bool = False
    ignored: bool = False
    """No handler's filters match any more."""
    rerun: str | None = None
    handlers: Mapping[str, Record] = field(default_factory=dict)
    deletion: Mapping[str, Record] = field(default_factory=dict)
    resumes: Mapping[str, Record] = field(default_factory=dict)
    """Only for readers, and only of those that have failed or been triggered, so that a restart writes nothing."""
    dropped: Mapping[str, Record] = field(default_factory=dict)
    """Of handlers that are no longer declared, the newest last. One that comes back goes on from here."""
    unguarded: Basis | None = None
    """What the delete handlers' filters went by when they asked for no finalizer."""
    finalizers: tuple[str, ...] = ()
    """The names that the operator has used for its finalizer, but for the default. Only the loop reads them."""
    bases: Mapping[str, Baseline] = field(default_factory=dict)
    """By digest, so equal bases are stored once. The records name them, so they add nothing to equality."""
    api_version: str | None = None
    """That of the object when it was last written, so that a reader can look at the same one."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Progress) and self._compared() == other._compared()

    def __ne__(self, other: object) -> bool:
        return not self == other  # a struct's own would go by identity

    def _compared(self) -> tuple[object, ...]:
        """All but `finalizers`, `bases` and `api_version`, none of which is worth a write."""
        books = self.handlers, self.deletion, self.resumes, self.dropped
        return self.uid, self.created, self.ignored, self.rerun, self.unguarded, books

    @property
    def status_digests(self) -> dict[str, str]:
        """Those of the object's status that it holds, each under a name that stays the same."""
        found = {"": self.unguarded}
        for key, record in self.handlers.items():
            found[key] = record.skipped or (record.inputs.picked_for if record.inputs else None)
        return {key: basis.status for key, basis in found.items() if basis and basis.status}


@dataclass(frozen=True, slots=True)
class Limits:
    retries: int | None = None
    """How many attempts in all."""
    timeout: float | None = None
    """No attempt starts later than this after the first."""


def begun(attempts: Attempts, now: float) -> Attempts:
    return attempts if attempts.started else replace(attempts, started=round(now, 3))


def succeeded(attempts: Attempts, now: float) -> Attempts:
    return Attempts(state=State.SUCCEEDED, failures=attempts.failures, ended=round(now, 3))


def failed(attempts: Attempts, error: str, delay: float | None, limits: Limits, now: float) -> Attempts:
    """Another try after `delay`, unless that is None or the limits are spent."""
    failures = attempts.failures + 1
    if delay is not None and failures > _FREE_RETRIES:
        delay = max(delay, min(0.01 * (failures - _FREE_RETRIES) ** 2, 1.0))
    if delay is not None and limits.retries is not None and failures >= limits.retries:
        error, delay = f"gave up after {failures} attempts: {error}", None
    if delay is not None and limits.timeout is not None and now + delay - (attempts.started or now) >= limits.timeout:
        error, delay = f"gave up at its timeout of {limits.timeout:g}s: {error}", None
    return Attempts(
        state=State.FAILED if delay is None else State.RETRYING,
        failures=failures,
        started=attempts.started,
        ended=round(now, 3),
        due=None if delay is None else now + min(max(0.0, delay), _MAX_DELAY),
        error=shortened(error),
    )


def shortened(error: str) -> str:
    storable = error.encode(errors="backslashreplace").decode()  # JSON cannot hold a lone surrogate
    return storable if len(storable) <= _MAX_ERROR_LENGTH else storable[: _MAX_ERROR_LENGTH - 1] + "…"
