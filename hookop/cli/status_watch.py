"""`hookop status --watch`: the table, each row that changes, and a word whenever that may be out of date."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from datetime import datetime

import typer

from hookop.cli.status_commands import Selection
from hookop.cli.tables import ObjectTable, one_line
from hookop.errors import RequestError
from hookop.status.clients import SILENCE_SECONDS, Address, NoStreamError
from hookop.status.reports import ObjectReport, WatchEvent
from hookop.tasks import alongside

_RETRY_SECONDS = 1.0
# Each name takes a stream, of which an operator gives a user eight, the status page's included.
_MAX_STREAMS = 4


async def watch(selection: Selection, *, as_json: bool) -> int:
    screen = _Screen(selection, as_json)
    if selection.named:
        await selection.reports()  # a wrong name is an error, as without --watch
    polls = len(selection.named) > _MAX_STREAMS
    addresses: list[Address | None] = [None] if polls or not selection.named else [*selection.named]
    async with alongside(*(_Watch(selection, each, screen).run(polls=polls) for each in addresses)):
        await asyncio.Future()
    return 0


class _Screen:
    def __init__(self, selection: Selection, as_json: bool) -> None:
        self._table, self._as_json = ObjectTable(namespaces=selection.namespace is None), as_json
        self._stale: set[object] = set()

    def show(self, changed: list[ObjectReport], deleted: list[ObjectReport]) -> None:
        if self._as_json:
            for report in changed:
                typer.echo(report.model_dump_json(by_alias=True))
            return
        if deleted:
            self._table.show(deleted, "deleted")
        self._table.show(changed)

    def stale(self, watch: object, heard: datetime, why: str) -> None:
        if not self._stale:
            typer.echo(one_line(f"Not live: last heard at {heard.astimezone():%H:%M:%S}. {why}"), err=True)
        self._stale.add(watch)

    def live(self, watch: object) -> None:
        if self._stale == {watch}:
            typer.echo(f"Live again at {datetime.now():%H:%M:%S}.", err=True)
        self._stale.discard(watch)


class _Watch:
    """Of a kind, or of one object."""

    def __init__(self, selection: Selection, address: Address | None, screen: _Screen) -> None:
        self._selection, self._address, self._screen = selection, address, screen
        self._shown: dict[str, ObjectReport] = {}
        self._heard: datetime | None = None
        self._alarm: asyncio.TimerHandle | None = None

    async def run(self, *, polls: bool) -> None:
        events = self._polled if polls else self._streamed
        while True:
            try:
                async with contextlib.aclosing(events()) as stream:
                    await self._follow(stream)
            except NoStreamError:
                events = self._polled
                continue
            except RequestError as error:
                if error.status != 503 or self._heard is None:
                    raise
                self._screen.stale(self, self._heard, str(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self, stream: AsyncGenerator[WatchEvent]) -> None:
        listed: dict[str, ObjectReport] | None = {}
        async for event in stream:
            self._expect_more()
            if report := event.object:
                if listed is None:
                    self._update({report.uid: None if event.type == "deleted" else report})
                elif event.type == "deleted":
                    listed.pop(report.uid, None)
                else:
                    listed[report.uid] = report
                continue
            if event.type == "synced":
                self._update({**dict.fromkeys(self._shown), **(listed or {})})
                listed = None
            if event.type == "end":
                if listed is not None:
                    raise RequestError(503, event.problem or "The stream has ended.")
            elif event.problem:
                self._screen.stale(self, event.heard or datetime.now(), event.problem)
            elif listed is None:
                self._heard = datetime.now()
                self._screen.live(self)

    def _expect_more(self) -> None:
        """A request that hangs holds up the heartbeats too, for much longer than it takes to notice that."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_later(SILENCE_SECONDS, self._on_silence)

    def _on_silence(self) -> None:
        if self._heard:
            self._screen.stale(self, self._heard, "No answer has come since.")

    def _update(self, now: dict[str, ObjectReport | None]) -> None:
        deleted = [self._shown.pop(uid) for uid, report in now.items() if report is None and uid in self._shown]
        changed = [report for uid, report in now.items() if report and self._shown.get(uid) != report]
        self._shown |= {report.uid: report for report in changed}
        self._screen.show(changed, deleted)

    def _streamed(self) -> AsyncGenerator[WatchEvent]:
        selection = self._selection
        kind = selection.words[0] if selection.words else None
        return selection.source.follow(*(self._address or (kind, selection.namespace, None)))

    async def _polled(self) -> AsyncGenerator[WatchEvent]:
        """A stream that ends after its first list."""
        own = self._selection
        if self._address:
            own = Selection(own.source, [f"{self._address.kind}/{self._address.name}"], own.namespace)
        for report in await own.reports(missing_ok=True):
            yield WatchEvent(type="object", object=report)
        yield WatchEvent(type="synced")
