"""Reports as kubectl would print them."""

from collections.abc import Sequence
from datetime import UTC, datetime

import typer

from hookop.core.status import HandlerState, ObjectState
from hookop.logs import printable
from hookop.status.reports import CallReport, HandlerReport, ObjectDetail, ObjectReport

_COLOURS = {
    "unreadable": "red",
    "paused": "magenta",
    "failed": "red",
    "retrying": "yellow",
    "converged": "green",
    "succeeded": "green",
}
_AT_REST = (HandlerState.SUCCEEDED, HandlerState.IDLE, HandlerState.SKIPPED)
STANDBY = "This replica is not the one that reconciles: it has no recent runs, and knows only of slow handlers."

Row = Sequence[object]


class Table:
    """It remembers its widths, so that the rows of a watch line up with those before."""

    def __init__(self, *heads: str) -> None:
        self._heads, self._widths, self._started = heads, [0] * len(heads), False

    def print(self, rows: Sequence[Row]) -> None:
        lines = [[one_line(cell) for cell in row] for row in ([] if self._started else [self._heads]) + list(rows)]
        self._started = True
        self._widths = [max([width, *(len(line[n]) for line in lines)]) for n, width in enumerate(self._widths)]
        for line in lines:
            cells = zip(line, self._widths, self._heads, strict=True)
            typer.echo("   ".join(_cell(*each) for each in cells).rstrip())


class ObjectTable(Table):
    def __init__(self, *, namespaces: bool) -> None:
        self._first = 0 if namespaces else 1
        self._last: dict[str, Row] = {}
        super().__init__(*("NAMESPACE", "NAME", "STATE", "SEQ", "HANDLERS", "DETAIL")[self._first :])

    def show(self, reports: Sequence[ObjectReport], state: str | None = None) -> None:
        """Less the rows that read as they last did: a report also changes with each run of a timer."""
        ordered = sorted(reports, key=lambda report: list(ObjectState).index(report.state))
        rows = {report.uid: _row(report, state)[self._first :] for report in ordered}
        self.print([row for uid, row in rows.items() if self._last.pop(uid, None) != row])
        self._last |= {} if state else rows


def print_handlers(report: ObjectReport) -> None:
    if report.unchecked and holdup(report):  # else they are the row's detail
        typer.echo("\n" + one_line(" ".join(report.unchecked)))
    if report.handlers:
        typer.echo()
        rows = [row for handler in report.handlers for row in _handler_rows(handler, report)]
        Table("HANDLER", "STATE", "SEQ", "ATTEMPTS", "NEXT RETRY", "DETAIL").print(rows)
    if report.calls:
        typer.echo()
        Table("RUNNING", "ON", "STARTED", "AT").print([_call_row(call) for call in report.calls])
    if isinstance(report, ObjectDetail) and report.shard is not None:
        more = "" if report.live or not report.held_by else " Only it has the recent runs and the brief calls."
        typer.echo(one_line(f"Its shard, {report.shard}, is held by {report.held_by or 'no replica'}.{more}"))
    elif isinstance(report, ObjectDetail) and not report.live:
        typer.echo(f"\n{STANDBY}")
    if isinstance(report, ObjectDetail) and report.runs:
        typer.echo()
        Table("RAN", "HANDLER", "REASON", "SEQ", "STATE", "TOOK", "DETAIL").print(
            [
                (
                    _from_now(run.finished),
                    run.handler,
                    run.reason,
                    run.seq,
                    run.outcome,
                    f"{run.seconds:.3f}s",
                    run.error,
                )
                for run in report.runs
            ]
        )


def title(report: ObjectReport) -> str:
    """As `kubectl get -o name` has it."""
    return f"{'.'.join([report.kind.lower(), *report.resource.split('.')[1:]])}/{report.name}"


def holdup(report: ObjectReport) -> str:
    # By its calls, as a timer or a resume handler is not among its handlers.
    calls = [call for call in report.calls if call.since and call.on not in ("daemon", "subhandler")]
    running = [f"{call.handler}: {_doing(call.handler, call.since, report)}" for call in calls]
    if report.state is ObjectState.UNHANDLED and not running:
        return "no operator has handled it"
    due = [f"{h.id}: {why}" for h in report.handlers if not h.running_since and (why := h.waiting or h.due_because)]
    return "; ".join([*running, *([report.error] if report.error else due)])


def one_line(text: object) -> str:
    return "" if text is None else printable(" ".join(str(text).split()))


def _row(report: ObjectReport, state: str | None) -> Row:
    done = f"{sum(handler.state in _AT_REST for handler in report.handlers)}/{len(report.handlers)}"
    detail = holdup(report) or " ".join(report.unchecked)
    if report.deleting and not state and report.state is not ObjectState.DELETING:
        detail = f"being deleted; {detail}"
    return report.namespace or "-", title(report), state or report.state, report.seq, done, detail


def _doing(handler: str, since: datetime | None, report: ObjectReport) -> str:
    """Without the leader's word, it may also have ended with its process."""
    own = [call for call in report.calls if f"{call.handler}/".startswith(f"{handler}/")]
    at = next((f", at {call.at}" for call in reversed(own) if call.at), "")
    if report.live:
        return f"running for {_from_now(since).removesuffix(' ago').removeprefix('in ')}{at}"
    return f"started {_from_now(since)} and has not finished{at}"


def _call_row(call: CallReport) -> Row:
    return call.handler, call.on, f"waits for a {call.waits_for}" if call.waits_for else _from_now(call.since), call.at


def _handler_rows(handler: HandlerReport, report: ObjectReport) -> list[Row]:
    seq = handler.seq if handler.seq == handler.latest_seq else f"{handler.seq} of {handler.latest_seq}"
    now = _doing(handler.id, handler.running_since, report) if handler.running_since else handler.waiting
    detail = "; ".join(filter(None, (now, handler.error))) or handler.due_because
    return [
        (handler.id, handler.state, seq, handler.attempts, _from_now(handler.next_retry), detail),
        *((sub.id, sub.state, "-", sub.attempts, _from_now(sub.next_retry), sub.error) for sub in handler.sub_handlers),
    ]


def _cell(text: str, width: int, head: str) -> str:
    colour = _COLOURS.get(text) if head == "STATE" else None
    return (typer.style(text, fg=colour) if colour else text) + " " * (width - len(text))


def _from_now(moment: datetime | None) -> str:
    if moment is None:
        return "-"
    ahead = (moment - datetime.now(UTC)).total_seconds()
    size, unit = next((pair for pair in ((86400, "d"), (3600, "h"), (60, "m")) if abs(ahead) >= 2 * pair[0]), (1, "s"))
    span = f"{abs(ahead) / size:.0f}{unit}"
    return f"in {span}" if ahead > 0 else f"{span} ago"
