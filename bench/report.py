"""Results as Markdown, in tables that also read well on a terminal."""

import statistics
from collections.abc import Sequence

from bench.case import Case, Cases
from bench.figures import Figure, Verdict, at_size, sizes_of
from bench.results import FailedError, Result, Series
from bench.sizes import SWEEP, name_size

BEGIN, END = "<!-- figures: begin -->", "<!-- figures: end -->"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading."""
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 10 else 2}f}"


def median_of(one: Series) -> Figure:
    return Figure(statistics.median(one.samples), min(one.samples), max(one.samples))


def with_spread(figure: Figure, unit: str = "") -> str:
    spread = "" if figure.low == figure.high else f" ({number(figure.low)} to {number(figure.high)})"
    return number(figure.value) + unit + spread


def verdict_row(verdict: Verdict) -> list[str]:
    measured = with_spread(verdict.figure, verdict.unit) if verdict.figure else ""
    return [verdict.what, measured, f"{verdict.relation} {verdict.target:g}{verdict.unit}", verdict.word]


def caveats(case: Case, result: Result) -> list[str]:
    """How the run differs from the one that the targets are set for."""
    partial = case.sweeps and sizes_of(result.series) != list(SWEEP)
    return [*(["not the standard sizes"] if partial else []), *result.settings]


def targets(cases: Cases, results: Sequence[Result]) -> str:
    rows = [["Case", "Figure", "Measured (range of rounds)", "Target", "Verdict"]]
    for result in results:
        case = cases[result.case]
        if result.failed or result.skipped:
            reason = (result.failed or result.skipped).splitlines()[0]
            rows.append([case.title, reason, "", "", "FAILED" if result.failed else "skipped"])
            continue
        title = "; ".join([case.title, *caveats(case, result)])
        rows += [[title, *verdict_row(verdict)] for verdict in case.judge(result.series)]
    return table(rows)


def one_size(series: Sequence[Series]) -> str:
    rows = [[f"At {name_size(series[0].size)}", "Median (range of rounds)", "Note"]]
    rows += [[one.name, with_spread(median_of(one)), one.note] for one in series]
    return table(rows)


def many_sizes(case: Case, series: Sequence[Series]) -> str:
    names = list(dict.fromkeys(one.name for one in series))
    noted = [name for name in names if any(one.note for one in series if one.name == name)]
    rows = [["Size", *names, *case.ratios, *(f"{name} ran as" for name in noted)]]
    for size in sizes_of(series):
        here = {one.name: one for one in series if one.size == size}
        medians = [number(statistics.median(here[name].samples)) for name in names]
        ratios = [with_spread(at_size(series, ratio, size), "x") for ratio in case.ratios.values()]
        rows.append([name_size(size), *medians, *ratios, *(here[name].note for name in noted)])
    return table(rows)


def details(case: Case, result: Result) -> str:
    series = result.series
    facts = [f"`--case {case.name}`", result.date, f"rounds: {len(series[0].samples)}", *caveats(case, result)]
    unit = f" In {case.unit}." if case.unit else ""
    if case.describe:
        body = case.describe(series)
    else:
        body = many_sizes(case, series) if case.sweeps or len(sizes_of(series)) > 1 else one_size(series)
    return f"### {case.title}\n\n{', '.join(facts)}.{unit}\n\n{body}"


def hardware_lines(results: Sequence[Result]) -> list[str]:
    """Each machine but the first names its cases."""
    lines: list[str] = []
    for hardware in dict.fromkeys(result.hardware for result in results):
        names = ", ".join(f"`{result.case}`" for result in results if result.hardware == hardware)
        lines.append(f"Hardware for {names}: {hardware}." if lines else f"Hardware: {hardware}.")
    return lines


def report(cases: Cases, results: Sequence[Result]) -> str:
    parts = hardware_lines(results)
    parts.append(targets(cases, results))
    if absent := [name for name in cases if all(result.case != name for result in results)]:
        parts.append(f"Not measured: {', '.join(absent)}.")
    parts += [details(cases[result.case], result) for result in results if result.series]
    return "\n\n".join(parts) + "\n"


def with_figures(page: str, figures: str) -> str:
    before, begin, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise FailedError(f"the page needs the lines {BEGIN} and {END}")
    return f"{before}{BEGIN}\n{figures}{END}{after}"
