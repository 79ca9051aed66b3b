"""When a handler with `every=` runs again."""

from hookop.core.baseline import digest

# Objects that were handled together drift apart, each by up to this share of the period in a round.
_SPREAD = 0.1


def repeat_at(uid: str, handler_id: str, every: float, succeeded_at: float, met_at: float) -> float:
    """`met_at` is when this process first saw the object.

    A repeat that changes nothing is not stored, so after a restart all look overdue. Each then takes its own place
    in the period, counted on the wall clock, so that neither a stampede follows nor do frequent restarts starve it.
    """
    phase = int(digest(uid, handler_id)[:8], 16) / 16**8
    due = succeeded_at + every * (1 + _SPREAD * phase)
    return due if due >= met_at else met_at + (phase * every - met_at) % every
