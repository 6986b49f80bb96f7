"""docs/causes.md is made from the catalogue. Run this module to rewrite it."""

import re
from pathlib import Path

from opdoctor.knowledge.catalogue import built_in
from opdoctor.render.cause_page import render_cause_list

PAGE = Path(__file__).parents[2] / "docs/causes.md"
HEADER = """# Causes

Made from [the catalogue](catalogue.md), in root-cause order. Ids are permanent, and each
covers its whole kind: missing, wrong or unusable. `opdoctor explain ID` prints one cause's page.

"""


def page():
    return HEADER + render_cause_list(built_in(), "markdown")


def test_the_list_of_causes_is_current():
    assert PAGE.read_text() == page(), "run: python -m tests.unit.test_docs"


def test_links_between_the_pages_lead_somewhere():
    for source in (PAGE.parents[1] / "README.md", *PAGE.parent.glob("*.md")):
        for path, anchor in re.findall(r"\]\(([^:)#]*)#?([^:)]*)\)", source.read_text()):
            target = source.parent / path if path else source
            assert target.exists(), (source.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                names = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in names, (source.name, path, anchor)


if __name__ == "__main__":
    PAGE.write_text(page())
