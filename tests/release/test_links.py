"""Every link of the manual leads somewhere, and so does every page that the code names."""

import re
from pathlib import Path

from support import SOURCE, Case

PAGES = [*SOURCE.glob("*.md"), *(SOURCE / "docs").glob("*.md")]
CODE = ["cmake", "examples", "include", "nccl", "python", "scripts", "src", "tests", "tools"]


def prose(page: Path) -> str:
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page: Path) -> set[str]:
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(origin: Path, link: str) -> bool:
    name, _, anchor = link.partition("#")
    target = origin.parent / name if name else origin
    return target.exists() and (not anchor or anchor in anchors(target))


class Links(Case):
    def test_those_of_the_pages(self) -> None:
        links = [(page, link) for page in PAGES for link in re.findall(r"]\((.*?)\)", prose(page))]
        self.assertIn((SOURCE / "README.md", "docs/api.md"), links)
        local = [(page, link) for page, link in links if "://" not in link]
        self.assertEqual([pair for pair in local if not leads_somewhere(*pair)], [])

    def test_those_in_the_code(self) -> None:
        links = [
            (path, link)
            for folder in CODE
            for path in (SOURCE / folder).rglob("*")
            if path.is_file() and "__pycache__" not in path.parts
            for link in re.findall(r"docs/\w+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
        ]
        self.assertIn((SOURCE / "include" / "ferry.h", "docs/guarantees.md"), links)
        broken = [pair for pair in links if not leads_somewhere(SOURCE / "README.md", pair[1])]
        self.assertEqual(broken, [])

    def test_the_readme_leads_to_every_page(self) -> None:
        readme = prose(SOURCE / "README.md")
        pages = [f"({page.relative_to(SOURCE)})" for page in (SOURCE / "docs").glob("*.md")]
        self.assertEqual([page for page in pages if page not in readme], [])
