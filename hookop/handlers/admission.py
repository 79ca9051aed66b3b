"""What admission handlers raise, and the names of their webhooks."""

import re
from collections.abc import Iterable

from hookop.errors import PermanentError
from hookop.handlers.declarations import Declaration

# Short enough to be a DNS label with a number after it.
_MAX_SLUG = 56


class AdmissionError(PermanentError):
    """Raise in `on.validate` or `on.mutate` to refuse the write. The client gets the message and the HTTP code."""

    def __init__(self, message: object = "", code: int | None = 500) -> None:
        super().__init__(message)
        self.code = code


def by_slug(declarations: Iterable[Declaration]) -> dict[str, Declaration]:
    """Each has a webhook of its own, whose name and path must be DNS labels. Clients see the name in a refusal."""
    found: dict[str, Declaration] = {}
    for declaration in declarations:
        slug = stem = re.sub(r"[^a-z0-9]+", "-", declaration.id.lower())[-_MAX_SLUG:].strip("-") or "handler"
        number = 1
        while slug in found:
            slug = f"{stem}-{(number := number + 1)}"
        found[slug] = declaration
    return found
