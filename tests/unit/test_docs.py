"""docs/causes.md is made from the catalogue. Run this module to rewrite it."""

from pathlib import Path

from opdoctor.render.cause_page import render_cause_list

PAGE = Path(__file__).parents[2] / "docs/causes.md"
HEADER = """# Causes

Made from `checks/causes/`, in root-cause order. Ids are permanent, and each covers its whole kind:
missing, wrong or unusable. `opdoctor explain ID` prints one cause's page.

"""


def page():
    return HEADER + render_cause_list("markdown")


def test_the_list_of_causes_is_current():
    assert PAGE.read_text() == page(), "run: python -m tests.unit.test_docs"


if __name__ == "__main__":
    PAGE.write_text(page())
