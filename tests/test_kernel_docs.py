"""The pages on kernels and schedules say what the code does."""

import re
import runpy
from pathlib import Path

from tensmith.schedule import Stage

ROOT = Path(__file__).parents[1]


def test_the_listings_of_schedules_are_current():
    tool = runpy.run_path(str(ROOT / "tools/schedule_listings.py"))
    page = tool["PAGE"].read_text()
    assert tool["with_listings"](page) == page, "run python tools/schedule_listings.py"
    shown = set(re.findall(r"^### (\w+)", page, re.MULTILINE))
    assert len(shown) >= 22
    assert all(hasattr(Stage, name) and f".{name}(" in page for name in shown - {"store_at"})
