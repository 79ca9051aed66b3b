"""What one failure does to a handler's attempts."""

from dataclasses import dataclass, replace

from hookop.core.progress import Attempts, State

# The log has the whole error; progress has many records to fit.
_MAX_ERROR_LENGTH = 400
# A delay of zero means now, but not for ever: after so many failures the least delay grows to a second.
_FREE_RETRIES = 10
# Keeps an infinite delay storable.
_MAX_DELAY = 10 * 365 * 86_400.0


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
