"""The kernels that are raced, with sizes drawn from a seed."""

import math
import zlib
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Kernel:
    """`axes` has a word for each operand, and in it a letter for each axis.

    A size is a number, a list to pick from, or a range `(low, high)`. Small letters are the sizes
    that the symbolic build leaves open. The last `weights` operands are known when compiling.
    """

    formula: str
    axes: str
    sizes: dict
    options: dict = field(default_factory=dict)
    dtype: str = "float32"
    weights: int = 0

    def draw(self, name, seed):
        """Its sizes and operands."""
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        sizes = {letter: _size(random, choice) for letter, choice in self.sizes.items()}
        shapes = [[sizes[letter] for letter in word] for word in self.axes.split()]
        scale = 1 if self.dtype.startswith("float") else 20
        arrays = [scale * random.standard_normal(shape, np.float32) for shape in shapes]
        return sizes, [array.astype(self.dtype) for array in arrays]

    def operations(self, sizes):
        """The multiplications and additions that a contraction needs."""
        count = 2 * math.prod(sizes.values())
        if self.formula == "attention":
            return count * sizes["n"] * (1 if self.options.get("causal") else 2)
        if self.formula == "convolution":
            stride, taps = self.options.get("stride", 1), sizes["R"] ** 2
            pixels = (-(-sizes["h"] // stride)) ** 2
            return 2 * sizes["n"] * sizes["F"] * sizes["G"] * taps * pixels
        count *= sizes["n"] ** 2 if self.axes == "nn nn" else 1
        return count if self.formula in ("matmul", "linear", "gram") else 0


def _size(random, choice):
    if isinstance(choice, tuple):
        return round(math.exp(random.uniform(*map(math.log, choice))))
    return int(random.choice(choice)) if isinstance(choice, list) else choice


_PLANE = {"m": (1000, 2200), "n": (1000, 2200)}
_TOKENS = {"m": (500, 4000), "N": [384, 768, 1024, 1280]}
_NARROW = {"m": (50_000, 200_000), "N": (5, 30)}
_IMAGES = {"n": [8, 32], "C": [32, 48, 64], "h": (28, 56)}
_SQUARE = {"m": (600, 1200), "k": (600, 1200), "n": (600, 1200)}

FUSED = {
    "softmax": Kernel("softmax", "mn", {"m": (1000, 4000), "n": (300, 1500)}),
    "softmax-long": Kernel("softmax", "mn", {"m": (2, 32), "n": (30_000, 200_000)}),
    "softmax-short": Kernel("softmax", "mN", _NARROW),
    "softmax-columns": Kernel("softmax", "mn", _PLANE, {"axis": 0}),
    "softmax-f16": Kernel("softmax", "mn", _PLANE, dtype="float16"),
    "softmax-f64": Kernel("softmax", "mN", _TOKENS, dtype="float64"),
    "layer-norm": Kernel("layer_norm", "mN N N", _TOKENS),
    "layer-norm-short": Kernel("layer_norm", "mN N N", _NARROW),
    "rms-norm": Kernel("rms_norm", "mN N", _TOKENS),
    "bias-gelu": Kernel("bias_gelu", "mN N", _TOKENS),
    "swiglu": Kernel("swiglu", "mn mn", _PLANE),
    "tanh-f64": Kernel("tanh", "mn", _PLANE, dtype="float64"),
    "sum-rows": Kernel("sum", "mn", _PLANE, {"axis": 1}),
    "sum-columns": Kernel("sum", "mn", _PLANE, {"axis": 0}),
    "sum-narrow": Kernel("sum", "mN", _NARROW, {"axis": 0}),
    "sum-channels": Kernel("sum", "nChh", _IMAGES, {"axis": (0, 2, 3)}),
    "sum-i32": Kernel("sum", "mn", _PLANE, {"axis": (0, 1)}, "int32"),
    "max-short": Kernel("max", "mN", _NARROW, {"axis": 1}),
    "max-middle": Kernel("max", "mkn", dict.fromkeys("mkn", (100, 200)), {"axis": 1}),
    "argmax-rows": Kernel("argmax", "mn", _PLANE, {"axis": 1}),
    "argmax-long": Kernel("argmax", "n", {"n": (100_000, 2_000_000)}, {"axis": 0}),
    "variance-rows": Kernel("variance", "mn", _PLANE, {"axis": 1}),
    "variance-columns": Kernel("variance", "mn", _PLANE, {"axis": 0}),
    "transpose": Kernel("transpose", "mn", _PLANE, {"order": (1, 0)}),
    "transpose-u8": Kernel("transpose", "mn", _PLANE, {"order": (1, 0)}, "uint8"),
    "channels-last": Kernel("transpose", "nChh", _IMAGES, {"order": (0, 2, 3, 1)}),
    "channels-first": Kernel("transpose", "mnC", {**_PLANE, "C": 3}, {"order": (2, 0, 1)}),
    "laplace-f64": Kernel("laplace", "mn", _PLANE, dtype="float64"),
    "laplace": Kernel("laplace", "mn", _PLANE),
    "blur": Kernel("blur", "mn", _PLANE),
    "harris": Kernel("harris", "mn", _PLANE),
    "distances": Kernel("distances", "mK nK", {"m": (300, 700), "n": (300, 700), "K": (16, 96)}),
    "distances-3d": Kernel("distances", "mK nK", {**_PLANE, "K": 3}),
}


def _convolution(batch, channels, filters, side, taps, *, stride=1, group=None):
    """`group` is how many channels each filter sees."""
    sizes = {"n": batch, "C": channels, "F": filters, "h": side, "R": taps, "G": group or channels}
    options = {"stride": stride, "groups": channels // sizes["G"]}
    return Kernel("convolution", "nChh FGRR", sizes, options, weights=1)


def _attention(batch, length, **options):
    sizes = {"b": batch, "H": [8, 12], "n": length, "D": [32, 64]}
    return Kernel("attention", "bHnD bHnD bHnD", sizes, options)


_WIDE = {"K": [768, 1024, 2048], "N": [1024, 2048, 3072]}
CONTRACTIONS = {
    "square": Kernel("matmul", "nn nn", {"n": [512, 768, 1024]}),
    "odd": Kernel("matmul", "mk kn", _SQUARE),
    "odd-f64": Kernel("matmul", "mk kn", _SQUARE, dtype="float64"),
    "odd-f16": Kernel("matmul", "mk kn", dict.fromkeys("mkn", (200, 400)), dtype="float16"),
    "odd-i32": Kernel("matmul", "mk kn", dict.fromkeys("mkn", (200, 400)), dtype="int32"),
    "small": Kernel("matmul", "mk kn", dict.fromkeys("mkn", (60, 200))),
    "few-rows": Kernel("matmul", "mK KN", {"m": (3, 24), **_WIDE}),
    "few-rows-linear": Kernel("linear", "mK NK", {"m": (3, 24), **_WIDE}),
    "few-columns": Kernel("matmul", "mk kN", {"m": (2000, 4000), "k": (500, 2000), "N": (3, 24)}),
    "shallow": Kernel("matmul", "mK Kn", {**_PLANE, "K": (8, 48)}),
    "deep": Kernel("gram", "kM kN", {"k": (10_000, 50_000), "M": (24, 96), "N": (24, 96)}),
    "linear": Kernel("linear", "mK NK", {"m": (50, 400), **_WIDE}, weights=1),
    "batched": Kernel("matmul", "bmk bkn", {"b": 32, **dict.fromkeys("mkn", (50, 200))}),
    "batched-tiny": Kernel(
        "matmul", "bMK bKN", {"b": (2000, 10_000), **dict.fromkeys("MKN", (4, 16))}
    ),
    "matrix-vector": Kernel("matmul", "mn n", _PLANE),
    "vector-matrix": Kernel("matmul", "m mn", _PLANE),
    "conv-3x3": _convolution(1, 64, [64, 96, 128], (28, 64), 3),
    "conv-3x3-deep": _convolution(1, 256, [256, 384], (7, 20), 3),
    "conv-3x3-batch": _convolution(32, 32, [32, 64], (14, 32), 3),
    "conv-1x1": _convolution(1, 256, [64, 128, 512], (14, 56), 1),
    "conv-stem": _convolution(1, 3, [32, 64], (160, 256), [3, 7], stride=2),
    "conv-strided": _convolution(1, 128, [128, 256], (28, 56), 3, stride=2),
    "conv-grouped": _convolution(1, 128, 128, (28, 56), 3, group=4),
    "conv-depthwise": _convolution(1, 144, 144, (28, 64), [3, 5], group=1),
    "attention": _attention(1, (100, 400)),
    "attention-batch": _attention(32, (30, 130)),
    "attention-long": _attention(1, (1500, 2500)),
    "attention-causal": _attention(1, (700, 1400), causal=True),
}

_SMALL = {"m": (2, 16), "N": (16, 128)}
CALLS = {
    "call-axpy": Kernel("axpy", "n n", {"n": (100, 2000)}),
    "call-softmax": Kernel("softmax", "mN", _SMALL),
    "call-layer-norm": Kernel("layer_norm", "mN N N", _SMALL),
    "call-sum": Kernel("sum", "mN", _SMALL, {"axis": 1}),
    "call-matmul": Kernel("matmul", "mK KN", dict.fromkeys("mKN", (4, 32))),
}

GROUPS = {"fused": FUSED, "contractions": CONTRACTIONS, "calls": CALLS}
