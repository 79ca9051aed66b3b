"""What `hookop status`, `wait`, `trigger`, `pause` and `unpause` do, whoever answers. Each returns its exit code."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import typer

from hookop.cli.tables import ObjectTable, holdup, one_line, print_handlers, title
from hookop.core.status import ObjectState
from hookop.errors import OperatorError, RequestError
from hookop.status.clients import Address, Source
from hookop.status.fetcher import ASK_BY_NAME
from hookop.status.reports import ObjectPage, ObjectReport

FAILED, TIMED_OUT = 1, 3

_POLL_SECONDS = 1.0
# Under the idle limit of most proxies.
_LONGEST_REQUEST = 25.0
_WAITS_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class Selection:
    source: Source
    words: Sequence[str]
    """As for kubectl: `KIND`, `KIND NAME...` or `KIND/NAME...`."""
    namespace: str | None
    """None for all."""

    @property
    def named(self) -> list[Address]:
        if any("/" in word for word in self.words):
            pairs = [word.partition("/")[::2] for word in self.words]
        else:
            pairs = [(self.words[0], name) for name in self.words[1:]]
        if not all(kind and name for kind, name in pairs):
            raise OperatorError(f"Write KIND/NAME... or KIND NAME..., not {' '.join(self.words)!r}.")
        if pairs and self.namespace is None:
            raise OperatorError("An object cannot be found by name across all namespaces: use -n.")
        return [Address(kind, self.namespace, name) for kind, name in pairs]

    async def reports(self, *, missing_ok: bool = False) -> list[ObjectReport]:
        if not self.named:
            return await self.source.every(self.words[0] if self.words else None, self.namespace)
        found = []
        for address in self.named:
            try:
                found.append(await self.source.get(address))
            except RequestError as error:
                if not (missing_ok and error.status == 404):
                    raise
        return found

    async def exactly(self, everything: bool) -> list[ObjectReport]:
        """For commands that must not take a whole kind by mistake."""
        if everything == bool(self.named):
            raise OperatorError("Name objects, as in database/orders, or a kind with --all.")
        if not (found := await self.reports()):
            raise OperatorError(self.nothing)
        return found

    @property
    def nothing(self) -> str:
        where = f"in namespace {self.namespace}" if self.namespace else "in any namespace"
        return f"No {self.words[0] if self.words else 'handled objects'} found {where}."


async def status(selection: Selection, *, as_json: bool) -> int:
    reports, single = await selection.reports(), len(selection.named) == 1
    if as_json:
        typer.echo((reports[0] if single else ObjectPage(items=reports)).model_dump_json(by_alias=True, indent=2))
    elif not reports:
        typer.echo(one_line(selection.nothing), err=True)
    else:
        ObjectTable(namespaces=selection.namespace is None).show(reports)
        if single:
            print_handlers(reports[0])
    return 0


async def trigger(selection: Selection, everything: bool, ids: Sequence[str], timeout: float | None) -> int:
    async def one(report: ObjectReport) -> tuple[ObjectReport, str]:
        after = await selection.source.trigger(_address(report), ids)
        due = [handler.id for handler in after.handlers if handler.due_because]  # release 0.1.0 does not say
        due = [*ids] or due if after.triggered is None else after.triggered
        if not due:
            return after, f"triggered, to no effect. {after.note or 'No handler is due by default; use --handler.'}"
        later = ", for when it is unpaused" if after.state is ObjectState.PAUSED else ""
        return after, f"triggered{later}: {', '.join(due)}" + (f". {after.note}" if after.note and not later else "")

    return await _each(selection, everything, one, timeout)


async def pause(selection: Selection, everything: bool, reason: str) -> int:
    async def one(report: ObjectReport) -> tuple[ObjectReport, str]:
        after = await selection.source.pause(_address(report), reason)
        replaces = report.state is ObjectState.PAUSED and report.error != after.error
        return after, f"paused, in place of the pause that said: {report.error}" if replaces else "paused"

    return await _each(selection, everything, one)


async def unpause(selection: Selection, everything: bool, timeout: float | None) -> int:
    async def one(report: ObjectReport) -> tuple[ObjectReport, str]:
        after = await selection.source.unpause(_address(report))
        return after, "unpaused" if report.state is ObjectState.PAUSED else "is not paused"

    return await _each(selection, everything, one, timeout)


async def _each(
    selection: Selection,
    everything: bool,
    act: Callable[[ObjectReport], Awaitable[tuple[ObjectReport, str]]],
    timeout: float | None = None,
) -> int:
    """`act` returns the object as it has left it, and what to say of it. With a `timeout`, they are then waited for."""
    done, code = [], 0
    for report in await selection.exactly(everything):
        try:
            after, outcome = await act(report)
        except RequestError as error:  # one bad object never stops the others
            code = _complain(report, str(error), FAILED)
            continue
        typer.echo(one_line(f"{title(after)} {outcome}"))
        done.append(after)
    return code if timeout is None else _worst([code, await wait(selection.source, done, timeout)])


async def wait(source: Source, reports: Sequence[ObjectReport], timeout: float) -> int:
    deadline, turns = time.monotonic() + timeout, asyncio.Semaphore(_WAITS_AT_ONCE)

    async def one(report: ObjectReport) -> int:
        async with turns:
            return await _wait_for(source, report, deadline)

    return _worst(await asyncio.gather(*map(one, reports)))


async def _wait_for(source: Source, report: ObjectReport, deadline: float) -> int:
    trouble, left = "", 1.0
    # One last look at the deadline: it may have waited for its turn until then.
    while not _is_final(report) and left:
        left = max(0.0, deadline - time.monotonic())
        try:
            report, trouble = await source.get(_address(report), min(left, _LONGEST_REQUEST)), ""
        except RequestError as error:
            if error.status != 503:
                return _complain(report, str(error), FAILED)
            trouble = f" {error}"
            await asyncio.sleep(min(left, _POLL_SECONDS))
    if report.settled and not _is_final(report):
        return _complain(report, f"timed out before it could be checked.{trouble}", TIMED_OUT)
    for note in report.unchecked:
        typer.echo(one_line(f"Note: {title(report)}: {note}"), err=True)
    if report.converged:
        typer.echo(one_line(f"{title(report)} converged at seq {report.seq}"))
        return 0
    if report.settled:
        return _complain(report, f"{report.state}: {report.error}", FAILED)
    hint = "; is the operator running, with this --name and filters that match?" if _unhandled(report) else ""
    return _complain(report, f"timed out while {report.state}: {holdup(report)}{hint}{trouble}", TIMED_OUT)


def _is_final(report: ObjectReport) -> bool:
    """What a list has left unchecked, a look at the one object can check."""
    return report.settled and not any(ASK_BY_NAME in note for note in report.unchecked)


def _unhandled(report: ObjectReport) -> bool:
    return report.state is ObjectState.UNHANDLED


def _address(report: ObjectReport) -> Address:
    return Address(report.resource, report.namespace, report.name)


def _complain(report: ObjectReport, message: str, code: int) -> int:
    typer.echo(one_line(f"Error: {title(report)}: {message}"), err=True)
    return code


def _worst(codes: Sequence[int]) -> int:
    return min(filter(None, codes), default=0)
