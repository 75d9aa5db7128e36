import re
from pathlib import Path

from tensmith import limits


def test_the_page_states_every_limit_with_its_number():
    """A limit is written as `1,000,000`, `2^31` or `2^63 - 1`, perhaps with a unit after it."""
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    rows = re.findall(r"^\| `([A-Z_]+)` \| ([\d,^ -]+)", page, re.MULTILINE)
    stated = {name: eval(number.replace(",", "").replace("^", "**")) for name, number in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}
