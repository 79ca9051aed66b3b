"""The pause annotation: which texts pause an object, and how they are written and shown."""

from hookop.core.annotations import Identity
from hookop.core.documents import Object, annotations_of

# It goes into tables, the log and a condition's message, and an annotation may have 256 KiB.
MAX_REASON = 500
_MAX_SHOWN = 2 * MAX_REASON


def pause_of(body: Object, identity: Identity) -> str | None:
    """The annotation's text if it pauses the object, which an empty one does too."""
    text = annotations_of(body).get(identity.keys(body).paused)
    return text if pauses(text) else None


def pauses(text: str | None) -> bool:
    """Any text but "false", which is how a template that cannot leave the key out says no."""
    return text is not None and text.strip().lower() != "false"


def signed(who: str | None, reason: str) -> str:
    """What `hookop pause` writes. It never reads as "false"."""
    return ": ".join(filter(None, (f"by {who or 'an unknown user'}", reason.strip())))


def shown(text: str) -> str:
    """One line of a bounded length."""
    line = " ".join(text.split())
    if line.lower() in ("", "true"):
        return "no reason was given"
    return line if len(line) <= _MAX_SHOWN else f"{line[:_MAX_SHOWN]}..."
