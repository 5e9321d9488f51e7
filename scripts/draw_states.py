"""Redraws the diagram in docs/states.md from the table of edges."""

import re
from collections import defaultdict
from pathlib import Path

from signoff.machine.edges import Edge
from signoff.schemas.decision import Status

PAGE = Path(__file__).parents[1] / "docs" / "states.md"
OPEN = [status for status in Status if not status.final]


def sources(edge: Edge) -> list[str]:
    """An edge that leaves every open status is drawn once, or its arrows would hide the rest."""
    leaves = [status.value for status in Status if status in edge.leaves]
    return ["open"] if leaves == OPEN else leaves


def diagram() -> str:
    arrows = defaultdict(list)
    for edge in Edge:
        for source in sources(edge):
            arrows[source, edge.reaches.value].append(edge.name.lower().replace("_", " "))
    lines = ['state "any open status" as open', f"[*] --> {Status.PROPOSING}"]
    lines += [f"{source} --> {to}: {', '.join(names)}" for (source, to), names in arrows.items()]
    lines += ["classDef ending font-weight:bold,stroke-width:3px"]
    lines += [f"class {', '.join(status for status in Status if status.final)} ending"]
    return "```mermaid\nstateDiagram-v2\n" + "".join(f"    {line}\n" for line in lines) + "```\n"


def redrawn(page: str) -> str:
    before, after = re.split(r"(?ms)^```mermaid\n.*?^```\n", page)
    return before + diagram() + after


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text()))
