"""Arguments as the models that they are annotated with."""

from collections.abc import Mapping, Set
from typing import Any

from hookop.core.baseline import has_unknown
from hookop.core.steady import OBSERVED
from hookop.errors import PermanentError, TemporaryError
from hookop.models.parsing import MisfitError, Parser

TYPED = ("spec", "old", "new", "status", "body", "meta")
"""The arguments that may be models."""

_NOT_RESULTS = {OBSERVED, "conditions"}


class InvalidSpecError(PermanentError):
    pass


def as_model(parser: Parser, name: str, value: Any, *, whole: bool, of_spec: Set[type]) -> Any:
    """`whole`: `old` and `new` hold more than one field, and a model of the spec alone gets that.

    `of_spec` are models that are known to be such, though they may have a field named `spec`.
    """
    at = "metadata" if name == "meta" else name
    is_of_spec = parser.models and not (parser.has_field("spec") and of_spec.isdisjoint(parser.models))
    if whole and value is not None and name in ("old", "new") and is_of_spec:
        value, at = value.get("spec") or {}, f"{name}.spec"
    try:
        if value is None or (name == "old" and has_unknown(value)):
            raise MisfitError(f"{at} is {'not set' if value is None else 'not known'}")
        return parser.parse(dict(value) if isinstance(value, Mapping) else value, at)
    except MisfitError as error:
        # No edit can mend `old`, and a handler that failed on it would never get a newer one.
        may_be_none = value is None or name == "old" or (name == "status" and value.keys() <= _NOT_RESULTS)
        if may_be_none and parser.optional:
            return None
        message = (
            f"{error}. Add `| None` to the annotation of {name!r} to be called all the same" if may_be_none else error
        )
        if name in ("spec", "old", "new"):
            raise InvalidSpecError(str(message)) from None
        raise TemporaryError(str(message)) from None  # these change with no edit
