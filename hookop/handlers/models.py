"""`spec: MyModel` in a handler's signature."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from hookop.errors import PermanentError


class InvalidSpecError(PermanentError):
    pass


def model_finder(fn: Callable[..., Any], annotation: Any) -> Callable[[], Any] | None:
    """An annotation in quotes is looked up at the first call, since the model may stand further down the file."""
    if isinstance(annotation, str):
        return functools.cache(lambda: _model(_evaluated(fn, annotation)))
    return (lambda: annotation) if _model(annotation) else None


def validated(model: Any, spec: Any) -> Any:
    from pydantic import ValidationError

    try:
        return model.model_validate(dict(spec))
    except ValidationError as error:
        # Not str(error), which quotes the values: they may be secret.
        problems = (f"{'.'.join(map(str, ('spec', *each['loc'])))}: {each['msg']}" for each in error.errors())
        raise InvalidSpecError("; ".join(problems)) from None


def _model(annotation: Any) -> Any:
    return annotation if isinstance(annotation, type) and hasattr(annotation, "model_validate") else None


def _evaluated(fn: Callable[..., Any], annotation: str) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    fn = inspect.unwrap(fn)
    names = getattr(fn, "__globals__", None) or getattr(type(fn).__call__, "__globals__", {})
    try:
        return eval(annotation, names)  # as typing.get_type_hints does, which would fail on any other argument's
    except (NameError, AttributeError, SyntaxError, TypeError):  # imported only for the type checker
        return None
