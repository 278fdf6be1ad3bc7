"""A class name means one thing in the whole source."""

import re
from collections import Counter

from tests.support import ROOT


def test_no_class_name_is_used_twice():
    sources = (path.read_text() for path in (ROOT / "src/toolvet").rglob("*.py"))
    uses = Counter(name for text in sources for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    assert uses["Message"] == 1 and [name for name, times in uses.items() if times > 1] == []
