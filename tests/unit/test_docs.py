"""docs/causes.md is made from the catalogue. Run this module to rewrite it."""

from pathlib import Path

from opdoctor.knowledge.catalogue import causes

PAGE = Path(__file__).parents[2] / "docs/causes.md"
HEADER = """# Causes

Made from `checks/causes/`, in root-cause order. Ids are permanent, and each covers its whole kind:
missing, wrong or unusable.

| Id | Problem | Consequence |
| --- | --- | --- |
"""


def page():
    rows = (f"| `{c.id}` | {c.title} | {c.consequence} |\n" for c in causes().values())
    return HEADER + "".join(rows).replace("$", "\\$")


def test_the_list_of_causes_is_current():
    assert PAGE.read_text() == page(), "run: python -m tests.unit.test_docs"


if __name__ == "__main__":
    PAGE.write_text(page())
