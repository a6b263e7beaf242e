"""Rewrites the figures in the docs, and their chart, from what `make compare` has saved."""

import sys
from pathlib import Path

from driver import chart, document, store
from driver.cases import RANKS
from driver.comparison import compare_all

DOCS = Path(__file__).resolve().parents[2] / "docs"
CHART = "performance.svg"


def main() -> None:
    results = store.load("tuned")
    if not results:
        sys.exit(f"write_docs: {store.FOLDER} has nothing of the part tuned; run `make compare`")
    tuned = [each for each in compare_all(results) if each.case.ranks in RANKS]
    texts = {name: document.as_text(table) for name, table in document.saved_tables(tuned).items()}
    chart.draw(tuned, DOCS / CHART)
    texts["chart"] = f"![Ping-pong and collectives: each case's ratio against its size]({CHART})"
    for page in ("performance.md", "pytorch.md"):
        for name in document.rewrite(DOCS / page, texts):
            print(f"write_docs: nothing is saved of {name}; {page} keeps its own", file=sys.stderr)
    print(texts["targets"])


if __name__ == "__main__":
    main()
