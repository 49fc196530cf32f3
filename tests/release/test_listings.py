"""The C listings of the manual's pages compile, and do what the pages say."""

import re

from support import BUILD, SOURCE, Case, plain_ranks, run

NAMES = ("api", "migrating", "guarantees", "graphs", "layouts", "devices", "collectives")
PAGES = [SOURCE / "docs" / f"{name}.md" for name in NAMES]


class Listings(Case):
    def test_on_two_ranks(self) -> None:
        """Each listing is a static function, so -Werror fails on one that listings.c leaves out."""
        with (self.folder / "pages.h").open("w") as out:
            for page in PAGES:
                text = page.read_text()
                for match in re.finditer(r"^```c\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
                    self.assertRegex(match[1], r"(?m)^static ")
                    line = text.count("\n", 0, match.start(1)) + 1
                    out.write(f'#line {line} "{page}"\n{match[1]}')
        program = self.folder / "listings"
        flags = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{self.folder}"]
        flags += [f"-I{SOURCE}/include", f"-L{BUILD}/lib", "-lferry", f"-Wl,-rpath,{BUILD}/lib"]
        self.succeeds(run("cc", SOURCE / "tests" / "release" / "listings.c", "-o", program, *flags))
        result = plain_ranks(2, program, env={"FERRY_CUDA": "off", "FERRY_TIMEOUT": "30"})
        self.assertEqual(self.succeeds(result), "rank 0 passed\nrank 1 passed\n")
