"""Exceptions that cross the boundary between hookop and its users."""


class TemporaryError(Exception):
    """Raise in a handler to be called again after `delay` seconds, or sooner if the spec changes."""

    def __init__(self, message: object = "", delay: float | None = 60) -> None:
        super().__init__(message)
        self.delay = delay


class PermanentError(Exception):
    """Raise in a handler to give up until the spec changes or someone triggers it."""


class OperatorError(Exception):
    """The operator cannot start or go on. The message says why, and needs no traceback."""


class DeclarationError(OperatorError):
    """A handler is declared in a way that cannot work."""


class AdmissionError(PermanentError):
    """Raise in `on.validate` or `on.mutate` to refuse the write. The client gets the message and the HTTP code."""

    def __init__(self, message: object = "", code: int | None = 500) -> None:
        super().__init__(message)
        self.code = code


class RequestError(OperatorError):
    """The request is wrong, in a way that this HTTP status describes."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
