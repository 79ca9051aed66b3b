"""Medians, the targets and whether they hold, as Markdown and as a chart."""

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
    return [
        ("CPU per change ÷ kopf's", ratio("cpu_ms", "kopf"), "≤", 0.25),
        ("CPU per change ÷ tuned kopf's", ratio("cpu_ms", "kopf tuned"), "≤", 0.8),
        ("Writes per change", of("writes"), "≤", 1),
        ("Changes per second ÷ kopf's", ratio("per_second", "kopf"), "≥", 3),
        ("Latency ÷ kopf's", ratio("latency_ms", "kopf"), "≤", 0.4),
        ("Memory ÷ kopf's, at 1,000", ratio("resident_mb", "kopf"), "≤", 1),
        ("Memory ÷ tuned kopf's, at 10,000", ratio("resident_mb", "kopf tuned", LARGE), "≤", 1),
        ("CPU per change at 10,000 ÷ at 1,000", of("cpu_ms", size=LARGE) / of("cpu_ms"), "≤", 1.25),
        ("Memory for each further object, kB", grown, "≤", 6),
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
        present = [name for name in FRAMEWORKS if of.all("cpu_ms", name, size)]
        lines += ["", _row(f"{size:,} objects", *present), _row("---", *["--:"] * len(present))]
        lines += [
            _row(title, *(format(of(figure, name, size), style) for name in present))
            for figure, (title, style) in COMPARED.items()
        ]
    lines += ["", _row("Pairs left on an old spec", "median", "of"), _row("---", "--:", "--:")]
    for name in FRAMEWORKS:
        if of.all("left_behind", name, None):
            lines.append(_row(name, f"{of('left_behind', name, None):g}", f"{of('pairs', name, None):g}"))
    lines += ["", _row("hookop", "Measured", "Target", ""), _row("---", "--:", "--:", "---")]
    for what, measured, comparison, limit in targets(of):
        if measured == measured:  # NaN is what was not run
            holds = measured <= limit if comparison == "≤" else measured >= limit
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


def _row(*cells):
    return f"| {' | '.join(cells)} |"
