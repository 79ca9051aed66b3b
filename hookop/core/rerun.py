"""The rerun annotation: `token[:id,...]`."""

from collections.abc import Iterable
from dataclasses import dataclass

# Progress remembers the token, and must stay small whatever someone annotates.
_MAX_TOKEN = 128


@dataclass(frozen=True, slots=True)
class Rerun:
    token: str
    ids: frozenset[str] = frozenset()
    """Empty for the default: the update handlers, and any that has failed."""

    @classmethod
    def parse(cls, text: str | None) -> "Rerun | None":
        if not text:
            return None
        token, _, ids = text.partition(":")
        return cls(token.strip()[-_MAX_TOKEN:] or "-", frozenset(filter(None, map(str.strip, ids.split(",")))))

    @classmethod
    def after(cls, unseen: "Rerun | None", token: str, ids: Iterable[str]) -> "Rerun":
        """A new trigger that also asks for what an earlier one, not yet seen by the operator, did."""
        wanted = frozenset(ids) or frozenset({DEFAULT_SET})
        if unseen:
            wanted |= unseen.ids or {DEFAULT_SET}
        return cls(token, frozenset() if wanted == {DEFAULT_SET} else wanted)

    @property
    def wants_default_set(self) -> bool:
        return not self.ids or DEFAULT_SET in self.ids

    def __str__(self) -> str:
        return f"{self.token}:{','.join(sorted(self.ids))}" if self.ids else self.token


DEFAULT_SET = "*"
