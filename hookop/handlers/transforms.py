"""`patch.fns`: changes that are worked out from the object as it is when they are written."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from hookop.core.conditions import patched
from hookop.core.diff import diff
from hookop.core.documents import Object, replacing
from hookop.errors import TemporaryError
from hookop.handlers.arguments import copy_of
from hookop.handlers.patches import own_patch
from hookop.handlers.types import Patch, without_bookkeeping

Transform = Callable[[Object], object]


class Transformed(dict[str, Any]):
    """The merge patch that `plain` and then the functions come to on `body`. An outbox works it out anew."""

    def __init__(self, plain: Object, fns: Sequence[Transform], body: Object) -> None:
        self.plain, self._fns, self._body = plain, fns, body
        super().__init__(_after(plain, self.effect_on(patched(body, plain))))

    def __bool__(self) -> bool:
        return True  # on a later state the functions may have something to do

    def alone(self) -> "Transformed":
        """Without `plain`."""
        return Transformed({}, self._fns, patched(self._body, self.plain))

    def effect_on(self, body: Object) -> Object:
        """Raises TemporaryError where a function fails."""
        before = without_bookkeeping(body)
        after = copy_of(before)
        try:
            for fn in self._fns:
                fn(after)
        except Exception as error:
            raise TemporaryError(f"a function in patch.fns raised {type(error).__name__}: {error}") from error
        effect: Object = {}
        for _, path, old, new in diff(before, after):
            if new is None and path == ("metadata", "annotations"):  # hookop's own stay
                new = replacing(old, {})
            effect = _after(effect, reduce(lambda inner, key: {key: inner}, reversed(path), new))
        return own_patch(Patch(effect))


def with_transforms(patch: Patch | None, body: Callable[[], Object]) -> Object:
    """What to store for a handler's `patch`. Its functions are taken out, as a parent and its sub-handlers share it."""
    if patch is None or not (fns := vars(patch).pop("fns", None)):
        return own_patch(patch)
    return Transformed(own_patch(patch), fns, body())


def _after(first: Object, second: Object) -> Object:
    both = {k: _after(first[k], v) for k, v in second.items() if isinstance(v, dict) and isinstance(first.get(k), dict)}
    return first | second | both
