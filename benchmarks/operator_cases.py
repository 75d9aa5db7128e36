"""One node for each ONNX operator, at a size that real models use."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Data:
    """An input of the model: uniform from `low` up to `high`."""

    shape: tuple
    dtype: str = "float32"
    low: float = -2
    high: float = 2

    def draw(self, rng):
        values = rng.uniform(self.low, self.high, self.shape)
        return values > 0 if self.dtype == "bool" else values.astype(self.dtype)


@dataclass(frozen=True)
class Weight(Data):
    """The same, as a constant of the model."""


@dataclass(frozen=True, eq=False)
class Case:
    """`name` is the operator, then any words that tell its cases apart."""

    name: str
    operands: tuple
    outputs: int
    opset: int
    attributes: dict

    def build(self):
        """The model, and its inputs by name."""
        rng, feeds, weights, names = np.random.default_rng(0), {}, [], []
        for number, operand in enumerate(self.operands):
            names.append("" if operand is None else f"x{number}")
            if type(operand) is Data:
                feeds[names[-1]] = operand.draw(rng)
            elif operand is not None:
                array = operand.draw(rng) if isinstance(operand, Weight) else np.asarray(operand)
                weights.append(numpy_helper.from_array(array, names[-1]))
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        results = [f"y{number}" for number in range(self.outputs)]
        node = helper.make_node(self.name.split()[0], names, results, **self.attributes)
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        graph = helper.make_graph([node], "case", inputs, outputs, weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def case(name, *operands, outputs=1, opset=21, **attributes):
    return Case(name, operands, outputs, opset, attributes)


def data(*shape):
    return Data(shape)


def weight(*shape):
    return Weight(shape)


def indices(limit, *shape):
    return Data(shape, "int64", 0, limit)


def floats(*values):
    return np.array(values, np.float32)


f32, u8, i8 = np.float32, np.uint8, np.int8
TOKENS, IMAGE, SMALL = (4, 128, 768), (1, 64, 56, 56), (1, 256, 14, 14)
X, POSITIVE, UNIT = Data(TOKENS), Data(TOKENS, low=1, high=9), Data(TOKENS, low=-1, high=1)
WHOLE, MASK = Data(TOKENS, "int32", 1, 1000), Data(TOKENS, "bool")
MAP, PHOTO = Data(IMAGE), data(1, 3, 480, 640)
HEADS = data(1, 12, 256, 64)
BYTES, BYTE_MAP = Data((128, 768), "uint8", 0, 256), Data(IMAGE, "uint8", 0, 256)
# Seven bits, because some of ONNX Runtime's kernels saturate with eight.
BYTE_MATRIX, BYTE_FILTERS = (
    Weight(shape, "int8", -64, 64) for shape in [(768, 768), (64, 64, 3, 3)]
)
SCALES = (f32(0.01), i8(0), f32(1), u8(128))
PADS, HALVE = {"pads": [1] * 4}, {"strides": [2, 2]}
POOL = {"kernel_shape": [3, 3], **PADS, **HALVE}
CORNERS = np.random.default_rng(0).uniform(0, 1, (1000, 2)) * 40
REGIONS = np.hstack([CORNERS, CORNERS + np.random.default_rng(1).uniform(2, 16, (1000, 2))]).astype(
    f32
)

ELEMENTWISE = [
    *(case(name, X) for name in [
        "Abs", "Asinh", "Atan", "Ceil", "Celu", "Cos", "Cosh", "Elu", "Erf", "Exp", "Floor", "Gelu",
        "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu", "Mish", "Neg",
        "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh",
        "Softplus", "Softsign", "Tanh", "ThresholdedRelu", "Dropout",
    ]),
    *(case(name, POSITIVE) for name in ["Acosh", "Log", "Sqrt"]),
    *(case(name, UNIT) for name in ["Acos", "Asin", "Atanh", "Tan"]),
    *(case(name, X, POSITIVE) for name in [
        "Add", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean",
        "Min", "Mul", "Sub", "Sum",
    ]),
    *(case(name, MASK, MASK) for name in ["And", "Or", "Xor"]),
    *(case(name, WHOLE, WHOLE) for name in [
        "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div int32", "Mod int32",
    ]),
    case("Add row", X, weight(768)),
    case("BitShift", Data(TOKENS, "uint32", 0, 1e6), np.uint32(3), direction="LEFT"),
    case("BitwiseNot", WHOLE),
    case("Cast to float16", X, to=onnx.TensorProto.FLOAT16),
    case("Cast to int64", X, to=onnx.TensorProto.INT64),
    case("Clip", X, f32(0), f32(1)),
    case("Gelu tanh", X, approximate="tanh"),
    case("Mod", X, POSITIVE, fmod=1),
    case("Not", MASK),
    case("Pow cube", X, f32(3)),
    case("Pow", POSITIVE, X),
    case("PRelu", MAP, weight(64, 1, 1)),
    case("Swish", X, opset=24),
    case("Where", MASK, X, POSITIVE),
]  # fmt: skip

REDUCTIONS = [
    *(case(f"Reduce{name}", POSITIVE, [2]) for name in [
        "L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Sum", "SumSquare",
    ]),
    case("ReduceProd", Data(TOKENS, low=0.99, high=1.01), [2]),
    case("ReduceSum middle", POSITIVE, [1]),
    case("ReduceSum all", POSITIVE),
    case("ReduceMax pairs", data(200_000, 2), [1]),
    case("ArgMax", data(16, 50_257), axis=1),
    case("ArgMax channels", MAP, axis=1),
    case("ArgMin", X, axis=2),
    case("CumSum", POSITIVE, 2),
    case("CumSum middle", POSITIVE, 1),
    case("Hardmax", X),
    case("Softmax", data(12, 256, 256)),
    case("Softmax channels", MAP, axis=1),
    case("LogSoftmax", data(16, 50_257)),
    case("LayerNormalization", X, weight(768), weight(768)),
    case("RMSNormalization", X, weight(768), opset=23),
    case("BatchNormalization", MAP, *[Weight((64,), low=1)] * 4),
    case("InstanceNormalization", MAP, weight(64), weight(64)),
    case("GroupNormalization", MAP, weight(64), weight(64), num_groups=32),
    case("MeanVarianceNormalization", MAP),
    case("LpNormalization", X),
    case("LRN", MAP, size=5),
    case("SoftmaxCrossEntropyLoss", data(256, 1000), indices(1000, 256)),
    case("NegativeLogLikelihoodLoss", Data((8, 21, 64, 64), low=0), indices(21, 8, 64, 64)),
]  # fmt: skip

PRODUCTS = [
    case("MatMul", data(128, 768), weight(768, 768)),
    case("MatMul batch", HEADS, data(1, 12, 64, 256)),
    case("MatMul vector", data(1, 768), weight(768, 3072)),
    case("Gemm", data(64, 1024), weight(1000, 1024), weight(1000), transB=1),
    case("Einsum", HEADS, HEADS, equation="bhid,bhjd->bhij"),
    case("Attention", HEADS, HEADS, HEADS, is_causal=1, opset=23),
    case("RotaryEmbedding", HEADS, *[weight(512, 32)] * 2, indices(512, 1, 256), opset=23),
    case("Det", data(4096, 3, 3)),
    case("Det large", Data((128, 128), low=-0.25, high=0.25)),
    case("DFT", data(256, 512, 1), axis=1, onesided=1, opset=17),
    case("DFT complex", data(1, 65_536, 2), axis=1, opset=17),
    case("STFT", data(1, 48_000, 1), 160, weight(400), 400),
    case("Conv", MAP, weight(64, 64, 3, 3), weight(64), **PADS),
    case("Conv 1x1", Data(SMALL), weight(1024, 256, 1, 1)),
    case("Conv stem", data(1, 3, 224, 224), weight(64, 3, 7, 7), pads=[3] * 4, **HALVE),
    case("Conv depthwise", MAP, weight(64, 1, 3, 3), group=64, **PADS),
    case("Conv grouped", Data(SMALL), weight(256, 8, 3, 3), group=32, **PADS),
    case("Conv dilated", Data(SMALL), weight(256, 256, 3, 3), dilations=[2, 2], pads=[2] * 4),
    case("Conv 1-d", data(1, 128, 2000), weight(128, 128, 7), pads=[3, 3]),
    case("Conv 3-d", data(1, 16, 16, 28, 28), weight(32, 16, 3, 3, 3), pads=[1] * 6),
    case("ConvTranspose", MAP, weight(64, 32, 4, 4), weight(32), **PADS, **HALVE),
    case("ConvTranspose 3x3", MAP, weight(64, 32, 3, 3), output_padding=[1, 1], **PADS, **HALVE),
    case("ConvTranspose 1-d", data(1, 256, 200), weight(256, 128, 16), strides=[8], pads=[4, 4]),
    case("DeformConv", MAP, weight(64, 64, 3, 3), data(1, 18, 56, 56), **PADS),
    case("Col2Im", data(1, 144, 3136), [56, 56], [3, 3], **PADS),
    case("MaxPool", data(1, 64, 112, 112), **POOL),
    case("MaxPool indices", MAP, outputs=2, **POOL),
    case("AveragePool", MAP, **POOL),
    case("LpPool", MAP, **POOL),
    case("MaxUnpool", data(1, 64, 28, 28), np.arange(0, 200_704, 4).reshape(1, 64, 28, 28),
         kernel_shape=[2, 2], **HALVE),
    *(case(f"Global{name}Pool", data(1, 2048, 7, 7)) for name in ["Average", "Lp", "Max"]),
    case("QuantizeLinear", X, f32(0.02), u8(128)),
    case("DequantizeLinear", Data(TOKENS, "uint8", 0, 256), f32(0.02), u8(128)),
    case("DynamicQuantizeLinear", X, outputs=3),
    case("MatMulInteger", BYTES, BYTE_MATRIX, u8(128)),
    case("QLinearMatMul", BYTES, f32(0.02), u8(128), BYTE_MATRIX, *SCALES),
    case("ConvInteger", BYTE_MAP, Weight((64, 64, 3, 3), "uint8", 0, 256), u8(128), u8(9), **PADS),
    case("QLinearConv", BYTE_MAP, f32(0.02), u8(128), BYTE_FILTERS, *SCALES, **PADS),
]  # fmt: skip

MOVEMENT = [
    case("Reshape", X, [4, 128, 12, 64]),
    case("Transpose heads", data(4, 128, 12, 64), perm=[0, 2, 1, 3]),
    case("Transpose matrix", data(768, 1000)),
    case("Transpose channels", MAP, perm=[0, 2, 3, 1]),
    case("Concat", MAP, MAP, MAP, axis=1),
    case("Concat rows", X, X, axis=2),
    case("Split", X, axis=2, num_outputs=3, outputs=3),
    case("Slice", MAP, [4, 4], [52, 52], [2, 3]),
    case("Slice strided", PHOTO, [0, 0], [480, 640], [2, 3], [2, 2]),
    case("Expand", data(4, 1, 768), list(TOKENS)),
    case("Tile", data(128, 64), [4, 12]),
    *(case(f"Pad {mode}", MAP, [0, 0, 3, 3] * 2, mode=mode)
      for mode in ["constant", "edge", "reflect", "wrap"]),
    case("CenterCropPad", PHOTO, [224, 224], axes=[2, 3]),
    case("Trilu", data(512, 512)),
    case("EyeLike", data(512, 512)),
    case("DepthToSpace", MAP, blocksize=2, mode="CRD"),
    case("SpaceToDepth", MAP, blocksize=2),
    case("Gather", weight(8000, 768), indices(8000, 4, 128)),
    case("Gather columns", X, indices(768, 256), axis=2),
    case("GatherElements", X, indices(768, *TOKENS), axis=2),
    case("GatherND", MAP, indices(56, 1, 64, 1000, 2), batch_dims=2),
    case("ScatterElements", X, indices(768, 4, 128, 64), data(4, 128, 64), axis=2, reduction="add"),
    case("ScatterND", data(2000, 256), np.arange(0, 2000, 4)[:, None], data(500, 256)),
    case("TensorScatter", HEADS, data(1, 12, 1, 64), indices(256, 1), opset=24),
    case("ReverseSequence", data(128, 16, 256), indices(128, 16)),
    case("OneHot", indices(1000, 512), 1000, floats(0, 1)),
    case("TopK", data(4, 50_257), [50], outputs=2),
    case("TopK rows", data(4096, 64), [4], outputs=2),
    case("TopK all", data(50_000), [50_000], outputs=2),
    case("NonZero", Data((480, 640), "bool")),
    case("Compress", data(4096, 128), Data((4096,), "bool"), axis=0),
    case("Unique", indices(5000, 50_000), outputs=4),
    case("NonMaxSuppression", REGIONS[None], Data((1, 20, 1000), low=0, high=1), [100], floats(0.5),
         floats(0.7)),
    case("Resize nearest", MAP, None, floats(1, 1, 2, 2)),
    case("Resize linear", MAP, None, floats(1, 1, 2, 2), mode="linear"),
    case("Resize cubic", PHOTO, None, None, [1, 3, 224, 224], mode="cubic"),
    case("Resize antialias", PHOTO, None, None, [1, 3, 224, 224], mode="linear", antialias=1),
    case("GridSample", MAP, Data((1, 56, 56, 2), low=-1.1, high=1.1)),
    case("AffineGrid", data(8, 2, 3), [8, 3, 128, 128]),
    case("RoiAlign", MAP, Data((100, 4), low=0, high=56), indices(1, 100), output_height=7,
         output_width=7, sampling_ratio=2),
    case("RoiAlign adaptive", MAP, REGIONS[:100], indices(1, 100), output_height=7, output_width=7),
    case("MaxRoiPool", MAP, np.insert(REGIONS[:100], 0, 0, axis=1), pooled_shape=[7, 7]),
    case("TfIdfVectorizer", indices(100, 64, 256), mode="TF", min_gram_length=1, max_gram_length=2,
         max_skip_count=0, ngram_counts=[0, 100], ngram_indexes=range(150),
         pool_int64s=[*range(100), *range(100)]),
]  # fmt: skip

# The engines draw different numbers, so only the shapes of these results are compared.
RANDOM = [
    case("RandomNormalLike", X),
    case("RandomUniformLike", X),
    case("Bernoulli", Data(TOKENS, low=0, high=1)),
    case("Multinomial", data(4, 50_257)),
]

CASES = [*ELEMENTWISE, *REDUCTIONS, *PRODUCTS, *MOVEMENT, *RANDOM]
