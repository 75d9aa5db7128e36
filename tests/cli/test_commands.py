"""The `tensmith` command, on files as users have them."""

import contextlib
import errno
import io
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensmith as ts
from support import assert_close, normal
from support.caches import use_empty_cache
from support.compilers import need
from support.load import has_children, lead_a_group, press_ctrl_c_in
from support.models import Model
from support.processes import alone
from tensmith.cli import main, tuning
from tensmith.driver.profiling import timing
from tensmith.runtime import toolchain
from tensmith.tuning import dispatch, search
from tensmith.tuning.jobs import Outcome, Trial

W, X, MASK = normal(8, 24), normal(3, 8), np.array([[1], [0], [2]])
EXPECTED = np.maximum(X @ W, 0) * MASK
COMMANDS = ("run", "compile", "bench", "show", "explain", "tune", "demo", "info")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_CALLS", 9)
    monkeypatch.chdir(tmp_path)
    m = Model()
    hidden = m.Relu(m.MatMul(m.input("x", ["rows", 8]), W))
    y = m.Mul(hidden, m.Cast(m.input("in/mask:0", ["rows", 1], "int64"), to=1))
    m.nodes[-1].output[0] = y = "file"
    onnx.save(m.finish(y), "m.onnx")
    np.save("x.npy", X)
    np.save("mask.npy", MASK)
    np.savez("both.npz", **{"in/mask:0": MASK, "x": X})


@pytest.fixture
def tensmith(capsys):
    def run(line, status=0):
        assert main(line.split()) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_help_teaches_each_command(tensmith):
    assert all(f"\n  {name} " in tensmith("").out for name in COMMANDS)
    for name in set(COMMANDS) - {"demo", "info"}:
        text = tensmith(f"{name} --help").out
        assert f"  tensmith {name} model.onnx" in text
        assert all(x in text for x in ("--shape", "--target", "--precision", "--threads"))
    assert tensmith("--version").out.startswith("Tensmith 0.")


@pytest.mark.parametrize(
    "inputs",
    [
        "--input x=x.npy --input in/mask:0=mask.npy",
        "-i both.npz",
        "-i x=both.npz -i in/mask:0=[[1],[0],[2]]",
        "-i in/mask:0=mask.npy -i x.npy",
        "-i unnamed.npz",
        "-i extra.npz",
        "-i set/input_1.pb -i x=set/input_0.pb",
        "-i set",
        "-i x=doubles.npy -i in/mask:0=bytes.npy",
        "-i both.npz --shape x=3x8 --threads 1 --precision float32 --target interpreter",
    ],
)
def test_run_takes_inputs_as_they_are_saved(tensmith, inputs):
    np.savez_compressed("unnamed.npz", X, MASK)
    np.savez("extra.npz", **{"labels": W, "in/mask:0": MASK, "x": X})
    np.save("doubles.npy", np.asfortranarray(X.astype(">f8")))
    np.save("bytes.npy", MASK.astype(np.uint8))
    os.mkdir("set")
    onnx.save_tensor(numpy_helper.from_array(X), "set/input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(MASK, "in/mask:0"), "set/input_1.pb")
    printed = tensmith(f"run m.onnx {inputs} -o out.npz")
    assert_close(np.load("out.npz")["file"], EXPECTED)
    assert printed.out.startswith("file  float32[3, 24]  min ")
    assert ("x is converted from float64 to float32" in printed.err) == ("doubles" in inputs)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run none.onnx", 1, "none.onnx: No such file"),
        ("run x.npy", 1, "x.npy is not an ONNX model"),
        ("run strange.onnx", 1, "Bogus"),
        ("run m.onnx -i x=x.npy", 1, "give --input NAME=FILE for in/mask:0 int64[rows, 1]"),
        ("run m.onnx -i y=x.npy", 1, "no input is called 'y'; the model takes x float32[rows, 8]"),
        ("run m.onnx -i x=none.npy", 1, "none.npy: No such file"),
        ("run m.onnx -i x=m.onnx", 1, "m.onnx is not a .npy or .npz file of numbers"),
        ("run m.onnx -i x=objects.npy", 1, "objects.npy is not a .npy or .npz file of numbers"),
        ("run m.onnx -i x=short.npy", 1, "short.npy is not a .npy"),
        ("run m.onnx -i x=empty.npy", 1, "empty.npy is not a .npy"),
        ("run m.onnx -i x=empty.pb", 1, "empty.pb is not an ONNX tensor"),
        ("run m.onnx -i x=[[1],2]", 1, "not a number or a list"),
        ("run m.onnx -i both.npz -i x=x.npy", 1, "'x' is given twice"),
        ("run m.onnx -i both.npz -i x.npy", 1, "got 3 arrays"),
        ("run m.onnx -i others.npz", 1, "others.npz holds a, b, but the model takes x"),
        ("run m.onnx -i x.npy -i x.npy", 1, "int64, which cannot hold these float32 values"),
        ("run m.onnx -i mask.npy -i mask.npy", 1, "x: expected shape"),
        ("run m.onnx -i both.npz -o out.txt", 1, "-o takes a name that ends in .npz or .npy"),
        ("run m.onnx -i both.npz -o ./both.npz", 1, "cannot write both.npz: it is an input"),
        ("run m.onnx -i x=x.npy -i mask.npy -o x.npy", 1, "cannot write x.npy: it is an input"),
        ("run m.onnx -i ~no-such-user/x.npy", 1, "x.npy: No such file"),
        ("compile m.onnx -o m.tsm --prefix own", 1, "a .tsm has none"),
        ("bench m.onnx --size rows=10000000000000000000", 1, "is too large to store"),
        ("info --target x86-64-v5", 1, "a processor such as x86-64-v3"),
        ("compile m.onnx -o none/m.tsm", 1, "there is no folder none"),
        ("compile m.onnx -o m.exe", 1, ".tsm or .so or .o"),
        ("compile m.onnx", 2, "Missing option '--output'"),
        ("bench m.onnx --shape 3x8", 1, "--shape takes a name and a value"),
        ("bench m.onnx --shape x=3by8", 1, "x needs sizes as in 1x128"),
        ("bench m.onnx --shape x=3x9", 1, "--shape: x has shape [rows, 8], got (3, 9)"),
        ("bench m.onnx --size n=4", 1, "no size is called 'n'; the inputs have ['rows']"),
        ("bench m.onnx --seconds nan", 1, "--seconds takes a positive number"),
        ("bench m.onnx --threads 0", 1, "threads must be a whole number"),
        ("bench m.onnx --target tpu", 1, "target 'tpu' is not one of"),
        ("bench m.onnx --target x86_64-pc-windows-msvc", 1, "the code is for x86_64-pc-windows"),
        ("bench m.onnx --precision half", 2, "'half' is not one of"),
        ("show m.onnx --kernel 9", 1, "--kernel takes a number from 1 to 1"),
        ("tune m.onnx", 1, "the cache is off"),
        ("shw m.onnx", 2, "Did you mean 'show'?"),
    ],
)
def test_an_error_is_a_line_or_two(tensmith, line, status, message):
    m = Model()
    onnx.save(m.finish(m.Bogus(m.Fake(m.input("x", [1])))), "strange.onnx")
    np.save("objects.npy", np.array([{}], object))
    np.savez("others.npz", a=X, b=MASK)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-5])
    Path("empty.npy").touch(), Path("empty.pb").touch()
    printed = tensmith(line, status)
    lines = [x for x in printed.err.splitlines() if not x.startswith(("note:", "Made-up"))]
    assert not printed.out
    assert lines[0].startswith("error: ")
    assert len(lines) <= 2
    assert message in printed.err


def test_a_fault_of_ours_has_no_traceback_unless_it_is_asked_for(tensmith, monkeypatch):
    monkeypatch.setattr(ts, "compile", lambda *_, **__: 1 / 0)
    assert "TENSMITH_TRACEBACK=1" in tensmith("show m.onnx", 1).err
    monkeypatch.setenv("TENSMITH_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        main(["show", "m.onnx"])


def test_names_cannot_drive_the_terminal(tensmith):
    m = Model()
    m.Relu(m.input("x", []))
    m.nodes[0].output[0] = name = "[red]\x1b[2J"
    onnx.save(m.finish(name), "codes.onnx")
    assert tensmith("run codes.onnx -i x=2.5").out == "[red]\\x1b[2J  float32[]  2.5\n"


def test_a_models_own_weights_are_not_exported_over(tensmith):
    onnx.save(onnx.load("m.onnx"), "net.onnx", save_as_external_data=True, location="net.weights",
              size_threshold=0)  # fmt: skip
    before = Path("net.weights").read_bytes()
    assert "net.weights exists" in tensmith("compile net.onnx -o net.c", 1).err
    assert Path("net.weights").read_bytes() == before
    assert not Path("net.h").exists()
    assert "net.weights exists" in tensmith("compile m.onnx -o net.c", 1).err
    assert Path("net.weights").read_bytes() == before


@pytest.mark.parametrize(
    "line", ["run m.onnx -i both.npz -o old.npz", "explain m.onnx -o old.html"]
)
def test_a_file_is_replaced_whole_and_keeps_its_links_and_permissions(tensmith, monkeypatch, line):
    link, old = Path(line.split()[-1]), Path("real")
    old.write_text("old"), old.chmod(0o600), link.symlink_to(old)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left")))
        assert "No space left" in tensmith(line, 1).err
    assert old.read_text() == "old"
    tensmith(line)
    assert link.is_symlink()
    assert (old.stat().st_mode & 0o777, old.stat().st_size > 3) == (0o600, True)


def test_names_and_paths_may_have_spaces_and_equals_signs(capsys):
    m, name = Model(), "a=b c"
    onnx.save(m.finish(m.Add(m.input(name, [3, 8]), m.input("z", [3, 8]))), "s\xfcm 1.onnx")
    os.mkdir("fold=1 \xe9")
    np.save("fold=1 \xe9/x.npy", X)
    given = f"{name}=fold=1 \xe9/x.npy"
    assert main(["compile", "s\xfcm 1.onnx", "--constant", given, "-o", "s.tsm"]) == 0
    assert_close(ts.load("s.tsm")(X), 2 * X)
    assert main(["run", "s\xfcm 1.onnx", "-i", given, "-i", "x.npy", "-o", "y.npy"]) == 0
    assert_close(np.load("y.npy"), 2 * X)


def test_demo_takes_the_shared_options(tensmith, monkeypatch):
    monkeypatch.setattr(ts, "compile", compile := Mock(side_effect=ts.UnsupportedError("enough")))
    tensmith("demo --target c --precision int8 --threads 3", 1)
    target, *others = compile.call_args.kwargs.values()
    assert (target.backend, others) == ("c", ["int8", 3])


def test_a_compiled_module_serves_the_other_commands(tensmith):
    assert tensmith("compile m.onnx -o m.tsm --shape x=?x8").out.startswith("m.tsm ")
    assert_close(ts.load("m.tsm")(X, MASK), EXPECTED)
    tensmith("run m.tsm -i both.npz -o y.npy")
    assert_close(np.load("y.npy"), EXPECTED)
    assert "x float32[5, 8]" in tensmith("bench m.tsm --shape x=5x8 --seconds 0.01").err
    assert (
        tensmith("show m.tsm --stage schedule").out == tensmith("show m.onnx --stage schedule").out
    )
    assert "takes no --target" in tensmith("run m.tsm --target c", 1).err
    assert "takes no --shape" in tensmith("run m.tsm -i both.npz --shape x=3x8", 1).err
    assert "does not fit x, which is" in tensmith("bench m.tsm --shape x=5x9", 1).err
    assert "no stage c" in tensmith("show m.tsm --stage c", 1).err


@pytest.mark.parametrize(
    ("suffix", "start"), [(".so", b"\x7fELF"), (".o", b"\x7fELF"), (".c", b"/")]
)
def test_the_suffix_picks_the_form(tensmith, suffix, start):
    need("cc")
    printed = tensmith(f"compile m.onnx -o net{suffix} --prefix own --constant in/mask:0=[[1]]")
    assert printed.out.split()[::3] == [f"net{suffix}", "net.h", "net.weights"]
    assert Path(f"net{suffix}").read_bytes().startswith(start)
    assert "own_run(" in Path("net.h").read_text()
    assert "mask" not in Path("net.h").read_text()


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--stage graph", '"tensor.contract"'),
        ("--stage fused", "float32[rows, 24]\n  MatMul node 0\n  Relu node 1\n"),
        ("--stage schedule", "s = ts.Schedule(["),
        ("--stage loops", "function kernel1"),
        ("--stage llvm --target c", "define void @"),
        ("--stage asm --target x86-64-v3 --kernel 1", "%ymm"),
        ("--stage asm --target aarch64-linux-gnu:neoverse-n1", "fmla"),
        ("--stage asm --target arm64-apple-darwin", "fmla"),
        ("--stage ptx", ".visible .entry"),
        ("--stage ptx --target cuda:sm_90", ".target sm_90"),
        ("--stage schedule --target cuda:sm_90", '"threadIdx.x")'),
        ("--stage loops --target cuda:sm_90", "threadIdx.x for"),
        ("--stage c", "#include <stdint.h>"),
    ],
)
def test_show_prints_each_stage(tensmith, options, text):
    printed = tensmith(f"show m.onnx {options}").out
    assert text in printed
    assert "tensmith_fail:" not in printed


def test_bench_gives_percentiles_the_ratio_and_the_largest_difference(tensmith):
    import onnxruntime

    line = "bench m.onnx --against onnxruntime -i both.npz --seconds 0.02 --threads 1"
    report = json.loads(tensmith(f"{line} --json").out)
    ours, theirs = report["tensmith"], report["onnxruntime"]
    assert 0 < ours["min"] <= ours["p50"] <= ours["p90"] <= ours["p99"] <= ours["max"]
    assert report["ratio"] == theirs["p50"] / ours["p50"]
    (want,) = onnxruntime.InferenceSession("m.onnx").run(None, dict(np.load("both.npz")))
    largest = np.abs(ts.compile("m.onnx")(X, MASK) - want.astype("d")).max()
    assert report["differences"]["file"]["largest"] == largest
    printed = tensmith(line).out
    assert printed.split()[:8] == ["threads:", "1", "calls", "min", "p50", "p90", "p99", "max"]
    assert f"Largest difference: {largest:.3g}, in file" in printed


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 1e-2), ("int8", 3e-2)])
def test_precision_reaches_every_command(tensmith, precision, tolerance):
    m, weights, x = Model(), normal(256, 128), normal(64, 256)
    onnx.save(m.finish(m.MatMul(m.input("x", [64, 256]), weights)), "wide.onnx")
    np.save("wide.npy", x)
    tensmith(f"run wide.onnx -i wide.npy -o y.npy --precision {precision}")
    np.testing.assert_array_equal(np.load("y.npy"), ts.compile("wide.onnx", precision=precision)(x))
    assert_close(np.load("y.npy"), x @ weights, tolerance)
    assert "MatMul" in tensmith(f"explain wide.onnx --precision {precision}").out
    loops = (
        tensmith(f"show wide.onnx --stage loops --precision {x}").out
        for x in (precision, "float32")
    )
    assert len(set(loops)) == 2


def test_made_up_inputs_agree_with_the_given_ones(tensmith):
    for options, made in (("-i x.npy", "[3, 1]"), ("--size rows=7", "[7, 1]"), ("", "[1, 1]")):
        assert f"in/mask:0 int64{made}" in tensmith(f"bench m.onnx --seconds 0.01 {options}").err


def test_explain_writes_the_report(tensmith):
    assert "MatMul + Relu" in tensmith("explain m.onnx -o r.html --size rows=64").out
    assert "<h1>m.onnx</h1>" in Path("r.html").read_text()
    assert "rows = 64" in Path("r.html").read_text()


def test_info(tensmith, monkeypatch, tmp_path):
    assert "cache         off" in tensmith("info").out
    use_empty_cache(monkeypatch, tmp_path / "cache")
    tensmith("show m.onnx")
    printed = tensmith("info --threads 1").out
    assert all(x in printed.split() for x in (ts.Target().llvm_cpu, *ts.Target().instructions))
    assert "threads        1, of" in printed
    assert f"{tmp_path / 'cache'}: 2 entries" in printed
    assert "16 registers of 256 bits" in tensmith("info --target x86-64-v3").out


def test_tune_on_a_cluster_reports_its_wins_and_later_commands_use_them(
    tensmith, monkeypatch, tmp_path
):
    from distributed import LocalCluster

    def claim_gains(job):
        return Outcome([Trial("timed", 1.25, 1.2)] * job.count, 1)

    use_empty_cache(monkeypatch, tmp_path / "cache")
    monkeypatch.setattr(dispatch, "run_job", claim_gains)
    monkeypatch.setattr(search, "_MOST_IN_A_JOB", 2)
    monkeypatch.setattr(tuning, "_COMPARING_SECONDS", 0.01)
    before = tensmith("show m.onnx --stage schedule").out
    options = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "protocol": "tcp://"}
    with LocalCluster(**options, dashboard_address=None) as cluster:
        line = f"tune m.onnx --size rows=64 --schedules --scheduler {cluster.scheduler_address}"
        # It goes on from where it stopped, so a slow machine only needs more runs.
        runs = (tensmith(f"{line} --seconds 2").out for _ in range(20))
        printed = next(text for text in runs if "1.25x" in text)
    assert "A whole call took" in printed
    schedule = printed[printed.index("s = ts.Schedule") :].partition("\n\n")[0]
    assert schedule in tensmith("show m.onnx --stage schedule").out != before
    assert "tuned kernels  1, in " in tensmith("info").out


def test_tune_shows_a_bar_on_a_terminal_and_stops_cleanly_at_ctrl_c(monkeypatch, tmp_path):
    cache = use_empty_cache(monkeypatch, tmp_path / "cache")
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "tensmith", "tune", "m.onnx", "--size", "rows=64"]
    with subprocess.Popen(
        [*command, "--seconds", "240"],
        stderr=terminal,
        # A shell's background job starts with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""
        while b" tried" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        while b"goes on from there" not in shown:
            shown += os.read(screen, 4096)
        assert process.wait() == 130
    os.close(screen)
    assert all(x in shown.decode() for x in ("Compiling m.onnx", "Tuning", "━"))
    assert b"Traceback" not in shown
    assert len(list(cache.glob("tuned/*/*.search"))) == 1


# Each command is stopped inside this function. A file is half written in the third.
INTERRUPTED = [
    ("run m.onnx -i both.npz -o out.npz", "compile_to_object"),
    ("compile m.onnx -o old.tsm", "lower_graph"),
    ("compile m.onnx -o old.tsm", "write.<locals>.<genexpr>"),
    ("bench m.onnx --seconds 1000", "time_calls"),
    ("show m.onnx --stage asm", "compile_to_assembly"),
    ("explain m.onnx", "time_sites"),
    ("demo", "lower_graph"),
    ("info --measure", "_least_seconds"),
    *[("run m.onnx -i both.npz --target c", "Popen._communicate")] * 2 * toolchain.has_compiler(),
]


@alone
def test_ctrl_c_stops_each_command_with_no_traceback_and_no_file():
    lead_a_group()
    Path("old.tsm").write_text("old")
    before = set(os.listdir())
    for number, (line, place) in enumerate(INTERRUPTED):
        press_ctrl_c_in(place, to_group=number % 2)
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            assert main(line.split()) == 130, line
        assert "error" not in errors.getvalue().lower()
        assert not has_children(), line
    assert (set(os.listdir()), Path("old.tsm").read_text()) == (before, "old")
