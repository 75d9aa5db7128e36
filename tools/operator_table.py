"""Rewrites the table in docs/onnx-operators.md from the translators and ONNX's schemas.

python -m tools.operator_table
"""

from collections import defaultdict
from pathlib import Path

import onnx

from tensmith.frontends.onnx.functions import has_body
from tensmith.frontends.onnx.node import TRANSLATORS

PAGE = Path(__file__).parents[1] / "docs" / "onnx-operators.md"
MARK = "<!-- From here on, `python -m tools.operator_table` writes this page. -->\n"


def table():
    history = defaultdict(dict)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            history[schema.name][schema.since_version] = schema
    lines = ["| operator | versions | compiled |", "| --- | --- | --- |"]
    for name, schemas in sorted(history.items()):
        oldest = max((version for version in schemas if version <= 7), default=0)
        versions = sorted(version for version in schemas if version >= oldest)
        is_expanded = all(has_body(schemas[version]) for version in versions)
        how = "directly" if name in TRANSLATORS else "from its body" if is_expanded else "**no**"
        lines.append(f"| {name} | {', '.join(map(str, versions))} | {how} |")
    others = sorted(TRANSLATORS.keys() - history.keys())
    outside = "".join(f"- {name}\n" for name in others)
    summary = f"The default domain, to opset {onnx.defs.onnx_opset_version()}:"
    return "\n".join(["", summary, "", *lines, "", "Outside it:", "", outside])


def current_page():
    return PAGE.read_text().partition(MARK)[0] + MARK + table()


if __name__ == "__main__":
    PAGE.write_text(current_page())
