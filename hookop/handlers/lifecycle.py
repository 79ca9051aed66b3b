"""Handlers of the operator itself, such as `on.startup`."""

import asyncio
import time
from typing import Any

from hookop.core import retries
from hookop.core.progress import Attempts
from hookop.errors import OperatorError
from hookop.handlers.arguments import Arguments, Environment
from hookop.handlers.declarations import Declaration
from hookop.handlers.execution import ErrorsMode, Failure, attempt_arguments, invoke, is_own_failure
from hookop.logs import log


async def run_activity(declaration: Declaration, environment: Environment) -> Any:
    """Call it until it succeeds, and return its result. Raises OperatorError when it has failed for good."""
    attempts, policy = retries.begun(Attempts(), time.time()), declaration.policy
    name = f"The {declaration.kind} handler {declaration.id!r}"
    while True:
        arguments = Arguments(environment, param=declaration.param, **attempt_arguments(attempts, time.time()))
        try:
            return await invoke(declaration.signature, arguments)
        except BaseException as error:
            if not is_own_failure(error):
                raise
            failure = Failure.of(error, policy, environment.settings.execution.default_backoff)
        if failure.unexpected and policy.errors is ErrorsMode.IGNORED:
            log.warning("%s failed, which is ignored: %s", name, failure.message, exc_info=failure.unexpected)
            return None
        attempts = retries.failed(attempts, failure.message, failure.delay, policy.limits, time.time())
        if attempts.due is None:
            raise OperatorError(f"{name} failed: {attempts.error}") from failure.unexpected
        log.error(
            "%s failed; next try in %gs: %s",
            name,
            failure.delay,
            failure.message,
            exc_info=failure.unexpected,
        )
        await asyncio.sleep(attempts.due - time.time())
