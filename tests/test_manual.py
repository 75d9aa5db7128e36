"""Runs the manual: each page's Python, and then its `tensmith` commands, in an empty folder.

`pytest -s tests/test_manual.py -k tutorial` shows what a page prints.
"""

import functools
import inspect
import re
import shlex
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import tensmith as ts
from support import normal
from support.caches import use_empty_cache
from support.compilers import need
from support.gpu import any_gpu
from support.models import Model
from tensmith import cli
from tensmith.schedule import Stage
from tensmith.schedule.trace import is_primitive

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def write_files():
    """Stand-ins for the reader's own."""
    m = Model()
    m.Softmax(m.MatMul(m.input("x", ["batch", "length", 64]), normal(64, 32)))
    m.nodes[-1].output[0] = "y"
    for name in ("model", "bert", "minilm"):
        onnx.save(m.finish("y"), f"{name}.onnx")
    np.save("x.npy", normal(1, 128, 64))
    np.savez("inputs.npz", x=normal(1, 128, 64))


def given_names(code):
    """What a short example takes for granted."""
    names = {"np": np, "ts": ts, "warnings": warnings, "x": normal(1, 128, 64)}
    if "torch." in code:
        import torch

        names.update(torch=torch, net=torch.nn.Linear(64, 8))
    # The tests of pickling and of the tuner use a real cluster.
    pool = ThreadPoolExecutor(1)
    client = SimpleNamespace(map=pool.map, gather=list, get_executor=lambda pure: pool)
    return {**names, "client": client, "batches": [names["x"]]}


@pytest.mark.parametrize(
    "page", [x for x in PAGES if blocks_of(x, "(?:python|sh)")], ids=lambda page: page.stem
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    code, commands = "".join(blocks_of(page, "python")), "".join(blocks_of(page, "sh"))
    if ".so" in commands or 'target="c"' in code:
        need("cc")
    monkeypatch.chdir(tmp_path)
    use_empty_cache(monkeypatch, tmp_path / "cache")
    # A minute of tuning shows nothing that a second does not.
    monkeypatch.setattr(ts, "tune", lambda x, _=0, *a, seconds=0, f=ts.tune, **k: f(x, 1, *a, **k))
    write_files()
    uses_gpu = 'target="cuda"' in code
    if uses_gpu:
        # This build of PyTorch may have no GPU to move a network to.
        monkeypatch.setattr("torch.nn.Module.cuda", lambda network: network)
    with warnings.catch_warnings(), any_gpu() if uses_gpu else nullcontext():
        exec(compile(code, str(page), "exec"), given_names(code))
    for line in re.findall(r"^tensmith (.*)", commands, re.MULTILINE):
        arguments = shlex.split(line, comments=True)
        assert cli.main(arguments + ["--seconds", "0.05"] * (arguments[0] == "bench")) == 0, line


def anchors_of(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_index_has_every_page():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "x", page.read_text(), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to #{anchor}"
    index = (ROOT / "docs/README.md").read_text()
    assert [x.name for x in PAGES if x.name != "README.md" and f"({x.name})" not in index] == []


def test_the_reference_has_every_public_name_and_its_true_signature():
    text = (ROOT / "docs/api.md").read_text()
    methods = [name for name in dir(Stage) if is_primitive(Stage.__new__(Stage), name)]
    members = [name for name in dir(ts.Module) if not name.startswith("_") and name != "tensors"]
    names = [*ts.__all__, *methods, *members]
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", text)] == []
    owners = {"ts": ts, "module": ts.Module, "stage": Stage}
    calls = re.findall(r"^\| `(ts|module|stage)\.(\w+)(\(.*?\))`", text, re.MULTILINE)
    assert len(calls) > 50
    for owner, name, written in calls:
        actual = inspect.signature(getattr(owners[owner], name))
        stated = inspect.signature(eval(f"lambda {written[1:-1]}: 0", {"ts": ts}))
        plain = functools.partial(map, lambda x: x.replace(annotation=x.empty))
        wanted = [x for x in plain(actual.parameters.values()) if x.name not in ("self", "reviser")]
        assert list(stated.parameters.values()) == wanted, name
