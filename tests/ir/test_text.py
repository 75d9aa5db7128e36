import math
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.parser import Parser

import tensmith as ts
from ir import toy
from ir.toy import F32, I32, Note, Pair, Range
from tensmith import dtypes, ir
from tensmith.limits import DEEPEST_ATTRIBUTE, LONGEST_NUMBER

CONTEXT = ir.Context(toy.Toy)
NAN_WITH_PAYLOAD = struct.unpack(">d", bytes.fromhex("FFF8000000C0FFEE"))[0]
FLOATS = [0.0, -0.0, 0.1, 1e-5, 1e22, 5e-324, 1.7976931348623157e308, math.inf, -math.inf]
FLOATS += [math.nan, NAN_WITH_PAYLOAD]
STRINGS = ["", 'say "hi"', "back\\slash\\", "\\22", "a\nb\tc\r\0\x7f", "// %0 }>", "é 输入 🙂"]
OTHERS = [True, False, None, 0, -(2**63), 2**64, -(2**70), (), (1, (2.0, "x")), "\u2028\udc80"]
OTHERS += [F32, Pair(I32, Pair(F32, F32)), Range(-0.0, math.inf)]


def holding(value):
    module, b = toy.start()
    b.create(Note, value=value)
    return ir.to_text(module, CONTEXT)


def read_by_xdsl(text):
    context = Context(allow_unregistered=True)
    context.load_dialect(Builtin)
    return Parser(context, text).parse_module()


def attribute_in_xdsl(value):
    return read_by_xdsl(holding(value)).body.block.first_op.attributes["value"]


@pytest.mark.parametrize("value", FLOATS + STRINGS + OTHERS, ids=ascii)
def test_an_attribute_comes_back_exactly(value):
    text = holding(value)
    got = ir.parse(text, CONTEXT).body.first.value
    assert (type(got), repr(got)) == (type(value), repr(value))
    if isinstance(value, float):
        assert struct.pack("d", got) == struct.pack("d", value)
    assert len(read_by_xdsl(text).body.block.ops) == 1


def test_xdsl_reads_the_same_numbers_and_strings():
    for value in FLOATS:
        assert struct.pack("d", attribute_in_xdsl(value).value.data) == struct.pack("d", value)
    assert [attribute_in_xdsl(value).data for value in STRINGS] == STRINGS


@pytest.mark.parametrize("dtype", dtypes.STORABLE, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 9)])
def test_an_array_comes_back_exactly(dtype, shape):
    array = np.random.default_rng(0).integers(0, 99, shape).astype(dtype.numpy).T
    got = ir.parse(holding(ir.Data(array)), CONTEXT).body.first.value.array
    assert (got.shape, got.dtype, got.tobytes()) == (array.shape, array.dtype, array.tobytes())
    theirs = attribute_in_xdsl(ir.Data(array))
    assert (theirs.get_shape(), theirs.data.data) == (array.shape, array.tobytes())


STRUCTURE = """\
"builtin.module"() ({
  %0, %1 = "toy.scope"() ({
  ^bb0(%2: i32, %3: !toy.pair<i32, f32>):
    "toy.yield"(%3) : (!toy.pair<i32, f32>) -> () loc("a \\"b\\".py":3:7)
  ^bb1:
  }, {
  }, {
    %4 = "toy.number"() {value = -4} : () -> i32 loc("node")
  }) : () -> (i32, f32) loc("scope")
  "toy.write"(%1, %0) : (f32, i32) -> () loc("write")
}) : () -> () loc("module")
"""


def test_blocks_regions_and_locations_round_trip():
    assert ir.to_text(ir.parse(STRUCTURE, CONTEXT), CONTEXT) == STRUCTURE
    assert len(list(read_by_xdsl(STRUCTURE).walk())) == 5


def test_other_spellings_of_the_generic_syntax():
    module = ir.parse(
        """// a comment
        !word = i32
        "builtin.module"() ({
          %both:2 = "toy.scope"() : () -> (f32, !word)
          %n = "toy.number"() <{"value" = 0x10 : i64}> : () -> (i32) loc(unknown)
          "toy.write"(%both#1, %n) : (i32, i32) -> ()
        }) : () -> ()""",
        CONTEXT,
    )
    scope, number, write = module.body
    assert (write.operands, number.value) == ([scope.results[1], number.result], 16)
    assert write.location == ir.Location("<text>", 6, 11)


def test_shared_and_deep_attributes_stay_small():
    type = I32
    for _ in range(3000):
        type = Pair(type, type)
    text = holding(type)
    assert len(text) < 200_000
    assert ir.parse(text, CONTEXT).body.first.value is type
    with pytest.raises(ts.FormatError, match=r"Pair\(\.\.\.\)"):
        ir.parse(text.replace("toy.note", "toy.number"), CONTEXT)


def test_the_deepest_attribute_and_the_longest_number():
    value = int("9" * LONGEST_NUMBER)
    for _ in range(DEEPEST_ATTRIBUTE):
        value = (value,)
    text = holding(value)
    assert ir.parse(text, CONTEXT).body.first.value == value
    with pytest.raises(ts.FormatError, match="nest more than 100 deep"):
        ir.parse(holding((value,)), CONTEXT)
    with pytest.raises(ts.FormatError, match="more than 400 characters"):
        ir.parse(text.replace("[9", "[99"), CONTEXT)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('§"toy.absent"() : () -> ()', "no dialect"),
        ('"toy.write"(§%y) : (i32) -> ()', "%y is not defined"),
        ('§%x = "toy.read"() : () -> i32', "already defined"),
        ('"toy.write"(%x) : §(f32) -> ()', r"types are \(i32\)"),
        ('"toy.write"(%x §: (i32) -> ()', r"expected '\)', got ':'"),
        ('§%y, %z = "toy.read"() : () -> i32', "1 result"),
        ('§%y = "toy.read"() : () -> f32', "results must be"),
        ('§%y = "toy.number"() {value = "1"} : () -> i32', "value must be int"),
        ('%y = "toy.read"() : () -> §i33', "expected a type"),
        ('"toy.note"() {value = §"open} : () -> ()', "does not end"),
        ('"toy.note"() {value = §"\\q"} : () -> ()', "not an escape"),
        ('"toy.note"() {value = §"\\FF"} : () -> ()', "decode"),
        ('"toy.note"() {value = 1, §value = 2} : () -> ()', "twice"),
        ('"toy.note"() {value = §#toy.range<1.0>} : () -> ()', "high"),
        ('"toy.note"() {value = §#a0} : () -> ()', "no alias"),
        ('"toy.note"() {value = §1.5 : i32} : () -> ()', "f64"),
        ('"toy.note"() {value = §dense<"0x00"> : tensor<2xf32>} : () -> ()', "do not fill"),
        ('"toy.note"() {value = §dense_resource<__elided__> : tensor<f32>}', "left out"),
        ('"toy.note"() {value = ' + "[" * 101 + "§" + "[" * 5000, "nest"),
        ('"toy.yield"() : () -> () §"toy.write"() : () -> ()', "after its terminator"),
        ('"builtin.module"() ({ "toy.write"(§%x) : (i32) -> () }) : () -> ()', "not defined"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_text_is_refused_at_the_mark(line, problem):
    text = f'"builtin.module"() ({{\n%x = "toy.read"() : () -> i32\n{line}\n}}) : () -> ()'
    with pytest.raises(ts.FormatError, match=f"^line 3, column {line.index('§') + 1}: .*{problem}"):
        ir.parse(text.replace("§", ""), CONTEXT)


def test_text_that_stops_short_or_goes_on():
    ends = range(STRUCTURE.rindex(")", 0, STRUCTURE.rindex("loc")))
    for text in [*(STRUCTURE[:end] for end in ends), STRUCTURE + "}"]:
        with pytest.raises(ts.FormatError, match=r"^line \d+, column \d+: "):
            ir.parse(text, CONTEXT)


def test_a_value_with_no_syntax_is_refused():
    with pytest.raises(ts.UnsupportedError, match=r"test_text.py:\d+: .* write a complex"):
        holding(1j)


def test_the_benchmark_runs_both_engines():
    script = Path(__file__).parents[2] / "benchmarks" / "ir_scaling.py"
    command = [sys.executable, script, "--sizes", "40", "--repeats", "1"]
    assert subprocess.check_output(command).count(b"\n| 40 | ") == 5
