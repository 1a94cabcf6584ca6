import inspect
import re

from nputwin.dialects.ascend import dialect
from scripts.ascend_operators import PAGE, page


def test_the_page_of_ascend_operators_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python scripts/ascend_operators.py"


def test_every_ascend_operator_names_the_source_of_its_meaning():
    entries = {name: inspect.getdoc(versions[-1].function) or "" for name, versions in dialect.operators.items()}
    assert [name for name, text in entries.items() if not re.search(r"\n+Source: [\w.-]+/[\w.-]+: \S", text)] == []
