#!/usr/bin/env python3
"""Fails if a link in the README, the changelog or docs/ leads to no file or to no heading."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page: Path) -> list[str]:
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def is_broken(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or bool(anchor and anchor not in anchors(target))


broken = [
    f"{page.relative_to(ROOT)}: {link} leads nowhere"
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    for link in re.findall(r"\]\((?!https://)(.*?)\)", prose(page))
    if is_broken(page, link)
]
sys.exit("\n".join(broken) or None)
