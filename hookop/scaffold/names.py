"""A project's names. None becomes a Python name, so keywords and the names of modules do no harm."""

import re
from dataclasses import dataclass
from typing import Self

from hookop.core.annotations import Identity
from hookop.errors import OperatorError
from hookop.models.definition import plural_of

_WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z0-9]+")
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
# The API server adds "List", and the whole must be a DNS label.
_LONGEST_KIND = 59
_LONGEST_CRD_NAME = 253


@dataclass(frozen=True)
class Names:
    operator: str
    """Also that of the image and of the Helm release."""
    kind: str
    group: str

    @property
    def resource(self) -> str:
        """With its group, as the kind may be named like a built-in one."""
        return f"{plural_of(self.kind)}.{self.group}"

    @classmethod
    def of(cls, folder: str, kind: str | None, group: str) -> Self:
        """Raises OperatorError for names that Kubernetes would refuse."""
        words = _WORD.findall(folder)
        if not (words and folder.isascii() and folder.isprintable()):
            raise OperatorError(f"{folder!r} cannot name an operator: use ASCII letters, digits and dashes.")
        try:
            operator = Identity("-".join(re.findall("[a-z0-9]+", folder.lower()))).name
        except ValueError as error:
            raise OperatorError(f"{error}.") from None
        if kind is None:
            stem = words[:-1] if len(words) > 1 and words[-1].lower() in ("operator", "controller") else words
            kind = "".join(word[0].upper() + word[1:] for word in stem)
            if kind[0].isdigit():
                raise OperatorError(f"A kind cannot start with a digit, as {kind} would. Name one with --kind.")
        if not re.fullmatch(r"[A-Z][A-Za-z0-9]*", kind) or len(kind) > _LONGEST_KIND:
            raise OperatorError(
                f"--kind takes one capitalized word of up to {_LONGEST_KIND} letters and digits, such as Database, "
                f"not {kind!r}."
            )
        names = cls(operator, kind, group)
        if not re.fullmatch(rf"{_LABEL}(\.{_LABEL})+", group) or len(names.resource) > _LONGEST_CRD_NAME:
            raise OperatorError(f"--group takes a lower-case domain with a dot, such as example.com, not {group!r}.")
        if f".{group}".endswith((".k8s.io", ".kubernetes.io")):
            raise OperatorError(f"--group: {group} is reserved for Kubernetes. Use a domain of yours.")
        return names
