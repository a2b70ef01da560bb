"""Rewrites the tables and plots in docs from the committed rows."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import cost_model
from rows import Row, markdown, table

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS / "benchmarks.md", DOCS / "hosts.md"]
PLOT = re.compile(r"\(plots/(cpu|gpu)-(\w+)\.svg\)")
MARKED = re.compile(r"(<!-- (\w+) (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def by_ranks_and_size(rows: list[Row], prefix: str) -> str:
    """A line for each collective and rank count, and in each cell the lowest ratio of any peer."""
    cells: dict[tuple[str, str], dict[str, Row]] = {}
    for row in rows:
        ranks, size = row["case"].split(", ")
        line = cells.setdefault(
            (row["name"].removeprefix("cpu_").removeprefix("hosts_"), ranks.split()[0]), {}
        )
        if size not in line or row["peer"] / row["ours"] < line[size]["peer"] / line[size]["ours"]:
            line[size] = row
    columns = list(next(iter(cells.values())))
    if prefix == "cpu_hosts":  # allreduce has more sizes than the rest
        columns = columns[::2]
    if prefix.endswith("allreduce"):
        grid = [["Size", *(f"{ranks} ranks" for _, ranks in cells)]]
        grid += [[size, *(cell(line[size]) for line in cells.values())] for size in columns]
        return markdown(grid)
    lines = [["Operation", "Ranks", *columns]]
    for (name, ranks), line in sorted(cells.items()):
        line.setdefault("8 B", line.get("0 B", {}))  # a barrier goes in the first column
        lines.append([name, ranks, *(cell(line.get(size, {})) for size in columns)])
    return markdown(lines)


def deepspeed_title(row: Row, ranks: str) -> str:
    dtype = "bfloat16" if "bfloat16" in row["name"] else "float32"
    threads = re.search(r"(\d+)_threads", row["name"])
    return f"{dtype}, {ranks} x {threads[1] if threads else 1}"


def peer_title(row: Row, ranks: str) -> str:
    return f"{row['peer_name'].split()[0]}, {ranks} ranks"


def by_size(rows: list[Row], title_of: Callable[[Row, str], str]) -> str:
    """A line for each size, and a column for each title."""
    columns: dict[str, dict[str, Row]] = {}
    for row in rows:
        ranks, size = row["case"].split(", ")
        columns.setdefault(title_of(row, ranks.split()[0]), {})[size] = row
    titles, sizes = sorted(columns), max(columns.values(), key=len)
    lines = [[size, *(cell(columns[x].get(size, {})) for x in titles)] for size in sizes]
    return markdown([["Size", *titles], *lines])


def cell(row: Row) -> str:
    if not row:
        return ""
    rounded = float(f"{row['ours']:.3g}")
    return f"{rounded:g} ({row['peer'] / row['ours']:.2f}x)"


def rows_of(host: str) -> list[Row]:
    rows: list[Row] = json.loads((DOCS / f"bench-{host}.json").read_text())
    return rows


def make_table(host: str, prefix: str) -> str:
    if prefix == "cost_model":
        return cost_model.table(rows_of("cpu"), rows_of("gpu"))
    rows = [row for row in rows_of(host) if row["name"].startswith(prefix)]
    if prefix == "cpu_allreduce_deepspeed":
        return by_size(rows, deepspeed_title)
    if prefix in ("gpu_allreduce", "gpu_rms_norm"):
        return by_size(rows, peer_title)
    if prefix == "dispatch":  # the longer names are of another host
        return table([row for row in rows if row["name"] == prefix])
    if prefix not in ("cpu_", "cpu_allreduce", "cpu_hosts", "cpu_hosts_allreduce"):
        return table(rows)
    others = {
        "cpu_": ("cpu_allreduce", "cpu_hosts", "cpu_torch"),
        "cpu_allreduce": ("cpu_allreduce_",),
    }
    rows = [row for row in rows if not row["name"].startswith(others.get(prefix, ()))]
    return by_ranks_and_size(rows, prefix)


def refreshed(page: str) -> str:
    return MARKED.sub(lambda m: f"{m[1]}{make_table(m[2], m[3])}\n{m[4]}", page)


if __name__ == "__main__":
    import plots  # it imports Matplotlib

    (DOCS / "plots").mkdir(exist_ok=True)
    for path in PAGES:
        path.write_text(refreshed(path.read_text()))
        for host, name in PLOT.findall(path.read_text()):
            plots.draw(rows_of(host), name, DOCS / "plots" / f"{host}-{name}.svg")
