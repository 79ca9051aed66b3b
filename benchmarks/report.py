"""Medians, the targets and whether they hold, as Markdown and as a chart."""

import operator
import statistics

SMALL, LARGE = 1000, 10_000
FRAMEWORKS = ("hookop", "kopf", "kopf tuned", "controller-runtime")
COMPARED = {
    "cpu_ms": ("Operator CPU per change, ms", ".2f"),
    "api_server_cpu_ms": ("API server CPU per change, ms", ".1f"),
    "writes": ("Writes per change", ".2f"),
    "per_second": ("Changes per second", ".0f"),
    "latency_ms": ("Median latency, ms", ".1f"),
    "resident_mb": ("Resident memory, MB", ".0f"),
}
FAMILY = {
    "family_create_cpu_ms": ("Operator CPU per creation, ms", ".2f"),
    "family_edit_cpu_ms": ("Operator CPU per edit, ms", ".2f"),
    "family_rotate_cpu_ms": ("Operator CPU per rotation, ms", ".2f"),
    "family_create_writes": ("Writes per creation", ".1f"),
    "family_edit_writes": ("Writes per edit", ".1f"),
    "family_rotate_writes": ("Writes per rotation", ".1f"),
    "family_edit_api_server_cpu_ms": ("API server CPU per edit, ms", ".1f"),
    "family_edit_latency_ms": ("Median latency of an edit, ms", ".1f"),
    "family_rotate_latency_ms": ("Median latency of a rotation, ms", ".1f"),
    "family_resident_mb": ("Resident memory, MB", ".0f"),
}
ALONE = {
    "huge_objects": ("Objects in one process", ",.0f"),
    "huge_fill_s": ("Filling etcd with them, s", ".0f"),
    "huge_restart_s": ("Restart, s", ".0f"),
    "huge_restart_peak_mb": ("Peak through the restart, MB", ".0f"),
    "huge_peak_mb": ("Peak through the relist too, MB", ".0f"),
    "huge_runs": ("Runs of the last handler in both", ".0f"),
    "one_cpu_ms": ("One process: CPU per change, ms", ".2f"),
    "four_cpu_ms": ("Four replicas: CPU per change, summed, ms", ".2f"),
    "one_api_server_cpu_ms": ("One process: API server CPU per change, ms", ".1f"),
    "four_api_server_cpu_ms": ("Four replicas: API server CPU per change, ms", ".1f"),
    "one_writes": ("One process: writes per change", ".2f"),
    "four_writes": ("Four replicas: writes per change", ".2f"),
    "one_growth_mb": ("One process: memory for the further objects, MB", ".1f"),
    "four_growth_mb": ("Four replicas: the same for the largest, MB", ".1f"),
    "spread_objects": ("Objects at rest", ",.0f"),
    "spread_one_mb": ("One process: memory for those, MB", ".1f"),
    "spread_four_mb": ("Four replicas: the largest's memory for those, MB", ".1f"),
    "added_s": ("Shards have moved after a replica is added, s", ".1f"),
    "stopped_s": ("Shards have moved after a replica is stopped, s", ".1f"),
    "killed_s": ("Shards have moved after a replica is killed, s", ".1f"),
    "idle_cpu_ms": ("An idle replica's CPU, ms a second", ".1f"),
    "foreign_event_us": ("A replica's CPU for another shard's event, µs", ".0f"),
    "foreign_batched_event_us": ("The same when it reads them in batches, µs", ".0f"),
    "watcher_event_us": ("The API server's CPU for an event to a further watcher, µs", ".0f"),
    "limited_1_per_second": ("Changes per second under a limit: one replica", ".1f"),
    "limited_2_per_second": ("Changes per second under a limit: two replicas", ".1f"),
    "limited_4_per_second": ("Changes per second under a limit: four replicas", ".1f"),
}
_HOLDS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}


class Results:
    def __init__(self, rounds):
        self.rounds = rounds

    def all(self, figure, framework="hookop", size=SMALL):
        ours = (each for each in self.rounds if (each["framework"], each["size"]) == (framework, size))
        return [each[figure] for each in ours if figure in each]

    def __call__(self, figure, framework="hookop", size=SMALL):
        """The median of the rounds; NaN where there were none."""
        return statistics.median(self.all(figure, framework, size) or [float("nan")])


def targets(of):
    """Each as (what, measured, comparison, limit)."""

    def ratio(figure, peer, size=SMALL):
        return of(figure, size=size) / of(figure, peer, size)

    def once(figure):
        return of(figure, size=None)

    churn = (of.all("churn_resident_mb", size=None) or [[float("nan")] * 2])[-1]
    grown = (of("resident_mb", size=LARGE) - of("resident_mb")) * 1000 / (LARGE - SMALL)
    huge = f"{once('huge_objects'):,.0f} objects through a restart and a relist"
    return [
        ("CPU per change ÷ controller-runtime's", ratio("cpu_ms", "controller-runtime"), "≤", 2.2),
        ("CPU per change ÷ tuned kopf's", ratio("cpu_ms", "kopf tuned"), "≤", 0.45),
        ("Median latency ÷ tuned kopf's", ratio("latency_ms", "kopf tuned"), "≤", 1.1),
        ("Memory for each further object, kB", grown, "≤", 3),
        (f"{huge}: peak, MB", once("huge_peak_mb"), "<", 450),
        (f"{huge}: writes", once("huge_writes"), "≤", 0),
        (
            "The largest of four replicas' memory for objects ÷ one process's",
            once("four_growth_mb") / once("one_growth_mb"),
            "≤",
            0.35,
        ),
        ("Four replicas' CPU per change, summed ÷ one process's", once("four_cpu_ms") / once("one_cpu_ms"), "≤", 1.4),
        ("Seconds until shards have moved to an added replica", once("added_s"), "≤", 30),
        ("Seconds until shards have moved from a stopped replica", once("stopped_s"), "≤", 30),
        ("CPU per change ÷ kopf's", ratio("cpu_ms", "kopf"), "≤", 0.25),
        ("Writes per change", of("writes"), "≤", 1),
        ("Changes per second ÷ kopf's", ratio("per_second", "kopf"), "≥", 3),
        ("Latency ÷ kopf's", ratio("latency_ms", "kopf"), "≤", 0.4),
        ("Memory ÷ kopf's, at 1,000", ratio("resident_mb", "kopf"), "≤", 1),
        ("Memory ÷ tuned kopf's, at 10,000", ratio("resident_mb", "kopf tuned", LARGE), "≤", 1),
        ("CPU per change at 10,000 ÷ at 1,000", of("cpu_ms", size=LARGE) / of("cpu_ms"), "≤", 1.25),
        ("Memory after all churn ÷ after its first tenth", churn[-1] / churn[max(0, len(churn) // 10 - 1)], "≤", 1.05),
        ("Writes in a restart over 10,000", of("restart_writes", size=LARGE), "≤", 0),
        (
            "Restart: time to an edit ÷ to the backlog's end",
            of("restart_edit_s", size=LARGE) / of("restart_backlog_s", size=LARGE),
            "≤",
            0.5,
        ),
        ("Stamp at rest, median, ms", of("stamp_idle_ms"), "≤", 2),
        ("Stamp in a burst, p99, ms", of("stamp_burst_p99_ms"), "≤", 50),
        ("Stamp's time per byte at 1 MiB ÷ at 64 KiB", of("stamp_1024_kib_ms") / 16 / of("stamp_64_kib_ms"), "≤", 1.5),
        ("Edit to stored progress at 30 a second, p99, ms", of("steady_p99_ms", size=LARGE), "≤", 1000),
        ("Peak among 20,000 Pods of which ten match, MiB", once("pods_peak_mib"), "≤", 150),
        ("Peak with one related Secret among 500 of 200 kB, MiB", once("secrets_peak_mib"), "≤", 250),
        (
            "Latency beside 1,000 slow objects ÷ alone",
            once("beside_slow_latency_ms") / once("alone_latency_ms"),
            "≤",
            2,
        ),
        (
            "CPU per reconcile among 3,000 related candidates ÷ 300",
            once("related_3000_cpu_ms") / once("related_300_cpu_ms"),
            "≤",
            1.5,
        ),
        (
            "CPU per touch of one child among 1,000 ÷ ten",
            once("touch_among_1000_cpu_ms") / once("touch_among_10_cpu_ms"),
            "≤",
            2,
        ),
        ("Writes for each of 1,000 readers of a rotated Secret", once("rotation_writes"), "≤", 2),
        (
            "Rotation: time to an edit ÷ to the backlog's end",
            once("rotation_edit_s") / once("rotation_backlog_s"),
            "≤",
            0.5,
        ),
        ("Runs and writes for 200 changes to a Secret that nobody picks", once("unpicked_runs_and_writes"), "≤", 0),
    ]


def tables(of):
    lines = []
    for size in sorted({each["size"] for each in of.rounds} - {None}):
        lines += _table(of, f"{size:,} objects", COMPARED, size)
    lines += _table(of, "A parent with three children and a Secret", FAMILY, None)
    lines += _table(of, "Growth", ALONE, None)
    lines += ["", _row("Pairs left on an old spec", "median", "of"), _row("---", "--:", "--:")]
    for name in FRAMEWORKS:
        if of.all("left_behind", name, None):
            lines.append(_row(name, f"{of('left_behind', name, None):g}", f"{of('pairs', name, None):g}"))
    lines += ["", _row("hookop", "Measured", "Target", ""), _row("---", "--:", "--:", "---")]
    for what, measured, comparison, limit in targets(of):
        if measured == measured:  # NaN is what was not run
            holds = _HOLDS[comparison](measured, limit)
            lines.append(_row(what, f"{measured:.3g}", f"{comparison} {limit:g}", "met" if holds else "**missed**"))
    return "\n".join(lines)


def chart(of):
    """One panel of bars for each figure at 1,000 objects."""
    panels = [(figure, *COMPARED[figure], SMALL) for figure in COMPARED if figure != "api_server_cpu_ms"]
    panels.append(("left_behind", "Pairs left on an old spec", "g", None))
    shapes = []
    for place, (figure, title, style, size) in enumerate(panels):
        x, y = 20 + place % 2 * 430, 30 + place // 2 * 135
        shapes.append(f'<text x="{x}" y="{y}" font-weight="bold">{title}</text>')
        values = {name: of(figure, name, size) for name in FRAMEWORKS if of.all(figure, name, size)}
        for row, (name, value) in enumerate(values.items()):
            top, width = y + 12 + row * 23, 220 * value / (max(values.values()) or 1)
            colour = "#1f6feb" if name == "hookop" else "#9aa4b2"
            shapes += [
                f'<text x="{x}" y="{top + 13}">{name}</text>',
                f'<rect x="{x + 130}" y="{top}" width="{width:.1f}" height="17" fill="{colour}"/>',
                f'<text x="{x + 136 + width:.1f}" y="{top + 13}">{value:{style}}</text>',
            ]
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 880 410" font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="880" height="410" fill="white"/>', *shapes, "</svg>\n"])


def _table(of, heading, figures, size):
    """Of what was run."""
    present = [name for name in FRAMEWORKS if any(of.all(figure, name, size) for figure in figures)]
    rows = [
        _row(title, *(format(of(figure, name, size), style) for name in present))
        for figure, (title, style) in figures.items()
        if any(of.all(figure, name, size) for name in present)
    ]
    return ["", _row(heading, *present), _row("---", *["--:"] * len(present)), *rows] if rows else []


def _row(*cells):
    return f"| {' | '.join(cells)} |"
