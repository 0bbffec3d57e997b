"""Write the tables that a benchmark printed into the manual.

    python benchmarks/compare.py | python benchmarks/publish.py

A page has a place for a table between `<!-- table: TITLE -->` and `<!-- end of table -->`.
"""

import re
import sys
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
PRINTED = re.compile(r"^(.+)\n\n((?:\|.*\n)+)", re.MULTILINE)
PLACE = re.compile(r"(<!-- table: (.+?) -->\n).*?(<!-- end of table -->)", re.DOTALL)


def filled(page, tables):
    """The page, with each of these tables in its place. Other places keep what they have."""

    def fill(place):
        opening, title, end = place.groups()
        return f"{opening}\n{tables[title]}\n{end}" if title in tables else place[0]

    return PLACE.sub(fill, page)


def main():
    tables = dict(PRINTED.findall(sys.stdin.read()))
    homeless = set(tables)
    for path in sorted(DOCS.glob("*.md")):
        page = path.read_text(encoding="utf-8")
        for title in sorted(tables.keys() & {title for _, title, _ in PLACE.findall(page)}):
            print(f"{path.name}: {title}")
            homeless.discard(title)
        path.write_text(filled(page, tables), encoding="utf-8")
    for title in sorted(homeless):
        print(f"No page has a place for {title!r}:\n\n{tables[title]}")


if __name__ == "__main__":
    main()
