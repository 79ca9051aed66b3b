"""`hookop.rule`: a check in CEL, which the API server makes itself."""

from dataclasses import dataclass
from typing import Any, TypeVar

from hookop.core.documents import Object
from hookop.errors import DeclarationError
from hookop.models.parsing import is_model

RULES = "x-kubernetes-validations"

M = TypeVar("M", bound=type)


@dataclass(frozen=True, slots=True)
class Rule:
    expression: str
    message: str | None

    @property
    def manifest(self) -> Object:
        return {"rule": self.expression} | ({"message": self.message} if self.message else {})

    def __call__(self, model: M) -> M:
        if not is_model(model):
            raise DeclarationError(f"hookop.rule decorates a model, not {model!r}. It goes above @dataclass.")
        model.__hookop_rules__ = (self, *rules_of(model))  # type: ignore[attr-defined]
        return model

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Object:
        schema: Object = handler(core_schema)
        return schema | {RULES: [*schema.get(RULES, ()), self.manifest]}


def rule(expression: str, message: str | None = None) -> Rule:
    """A CEL rule for the CRD. It decorates a model, or a field as in `Annotated[str, hookop.rule("self == oldSelf")]`.

    Only the API server checks it, so it holds whether or not the operator is running.
    """
    if not (isinstance(expression, str) and expression.strip()):
        raise DeclarationError(
            f"hookop.rule takes a CEL expression, such as 'self.min <= self.max', not {expression!r}."
        )
    if message is not None and (not isinstance(message, str) or "\n" in message):
        raise DeclarationError(f"hookop.rule({expression!r}): the message must be one line of text.")
    return Rule(expression, message)


def rules_of(model: type) -> tuple[Rule, ...]:
    """With those of its bases."""
    return getattr(model, "__hookop_rules__", ())
