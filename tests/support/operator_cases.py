"""Nodes of each family of ONNX operators, over symbolic sizes."""

import numpy as np
from onnx import TensorProto

from support import normal
from support.nodes import LEAST, USUAL, Input, case, evaluator, fed

f32, u8, i8 = np.float32, np.uint8, np.int8
ROWS, IMAGE, SCALAR = "n h w", "n c h w", ""
POSITIVE, UNIT = Input(ROWS, low=1, high=4), Input(ROWS, low=-0.9, high=0.9)
WHOLE, MASK = Input(ROWS, "int32", -50, 50), Input(ROWS, "bool")
BYTES, BYTE_IMAGE = Input("n h 40", "uint8", 0, 256), Input("n 4 h w", "uint8", 0, 256)
BYTE_MATRIX, BYTE_FILTERS = (
    (20 * normal(*s)).clip(-64, 63).astype(i8) for s in [(40, 19), (6, 2, 3, 2)]
)
# For operators that have no meaning with no rows, or whose oracle cannot run with none.
FILLED = {"sizes": (USUAL, LEAST)}
ONCE = {"sizes": (USUAL,)}
BY_EVALUATOR = {"oracle": evaluator}


def floats(*values):
    return np.array(values, f32)


def indices(shape, limit):
    return Input(shape, "int64", -limit, limit)


def by(function):
    """An oracle that is a function of the inputs."""
    return {"oracle": lambda _, feeds: [np.asarray(function(*feeds.values()))]}


ELEMENTWISE = [
    *(case(name, ROWS) for name in [
        "Asinh", "Atan", "Ceil", "Cos", "Cosh", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid",
        "HardSwish", "LeakyRelu", "Mish", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Sinh",
        "Softplus", "Softsign", "Tanh", "ThresholdedRelu",
    ]),
    *(case(name, POSITIVE) for name in ["Acosh", "Log", "Reciprocal", "Sqrt"]),
    *(case(name, UNIT) for name in ["Acos", "Asin", "Atanh", "Tan"]),
    *(case(name, ROWS, "h 1") for name in ["Add", "Div", "Greater", "Max", "PRelu", "Sub"]),
    case("Celu", ROWS, alpha=2.0),
    case("Shrink", ROWS, bias=0.5, lambd=1.0),
    case("Mean", ROWS, "w", SCALAR),
    case("Mod", ROWS, POSITIVE, fmod=1),
    case("Mod", WHOLE, np.int32(-7)),
    case("Div", WHOLE, np.int32(-7)),
    case("Pow", POSITIVE, "w"),
    case("Pow", ROWS, indices("w", 2)),
    case("Pow", Input(ROWS, "int64", -9, 9), Input("w", "int64", 0, 9)),
    case("BitShift", Input(ROWS, "uint8", 0, 256), Input("w", "uint8", 0, 8), direction="RIGHT"),
    case("Where", MASK, SCALAR, "w"),
    case("Clip", ROWS, None, SCALAR),
    case("Cast", ROWS, to=TensorProto.INT16),
    *(case(name, SCALAR, **ONCE) for name in ["Exp", "Sign", "Softplus", "IsInf", "Size", "Shape"]),
    case("Pow", SCALAR, f32(3), **ONCE),
]  # fmt: skip

REDUCTIONS = [
    *(case(f"Reduce{name}", POSITIVE, [0, -1], keepdims=0, **BY_EVALUATOR) for name in [
        "L1", "L2", "LogSum", "LogSumExp", "Max", "Min", "Sum", "SumSquare",
    ]),
    case("ReduceMean", ROWS, [1]),
    case("ReduceProd", ROWS, [1]),
    case("ReduceL2", WHOLE, [2]),
    case("ReduceMax", MASK, [1], **FILLED),
    case("ReduceSumSquare", ROWS, noop_with_empty_axes=1, **by(np.square)),
    *(case(f"Reduce{name}", SCALAR, **ONCE) for name in ["L2", "LogSumExp", "Mean", "Sum"]),
    case("ArgMax", Input(ROWS, "int32", 0, 4), axis=-1, select_last_index=1),
    case("ArgMin", ROWS, axis=1, keepdims=0),
    case("CumSum", ROWS, -1, exclusive=1, reverse=1),
    case("CumSum", WHOLE, fed(0)),
    case("CumSum", "n c h w", 2, reverse=1),
    case("CumSum", "n c h 16", 1, exclusive=1),
    case("CumProd", ROWS, 1, exclusive=1, opset=26, **BY_EVALUATOR),
    case("LogCumSumExp", ROWS, axis=2, opset=29, **by(lambda x: np.logaddexp.accumulate(x, 2))),
]  # fmt: skip

SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"]
NORMS = [
    *(case(name, ROWS, axis=axis) for name in SOFTMAXES for axis in [0, 2]),
    case("LayerNormalization", ROWS, "h w", "h w", axis=1),
    case("RMSNormalization", ROWS, "w", opset=23),
    case("BatchNormalization", IMAGE, "c", "c", "c", Input("c", low=1)),
    case("BatchNormalization", IMAGE, *"cccc", training_mode=1, outputs=3, **FILLED),
    case("InstanceNormalization", IMAGE, "c", "c"),
    case("GroupNormalization", "n 6 h w", "6", "6", num_groups=2, **FILLED),
    case("MeanVarianceNormalization", IMAGE, **FILLED),
    case("LpNormalization", ROWS, p=1, axis=1),
    case("LRN", "n d h w", size=3, alpha=0.5, **FILLED),
    case("LRN", "n d h w", size=4, alpha=0.5, beta=0.6, **FILLED, **BY_EVALUATOR),
    case("LRN", "n w 2 2", size=19, alpha=0.5, **FILLED),
    case("SoftmaxCrossEntropyLoss", "n 5 w", Input("n w", "int64", 0, 5), Input("5", low=1),
         **FILLED),
]  # fmt: skip

PRODUCTS = [
    case("MatMul", ROWS, "w d"),
    case("MatMul", "h n", "n w"),
    case("Gemm", "w n", "h w", "h", transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Einsum", IMAGE, "w h", "c", equation="nchw,wh,c->cn", **BY_EVALUATOR),
    case("Einsum", SCALAR, "n w w", equation=",nww->n", **BY_EVALUATOR),
    case("Det", "n d d", **BY_EVALUATOR),
    case("Det", "n n", **BY_EVALUATOR),
    case("Attention", "n 4 h 8", "n 2 w 8", "n 2 w 8", is_causal=1, opset=23, **FILLED),
]

WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1]}
WINDOWS = [
    case("Conv", "n 4 h w", normal(6, 2, 3, 2), normal(6), group=2, **WINDOW),
    case("Conv", "n c d h w", "5 c 2 1 3", dilations=[2, 1, 2], **FILLED),
    case("ConvTranspose", "n 4 h w", normal(4, 3, 3, 2), normal(6), group=2, **WINDOW, **FILLED),
    case("ConvTranspose", "n 3 w", "3 2 4", strides=[2], output_padding=[1], **FILLED),
    case("ConvTranspose", "n 3 w", "3 2 3", strides=[2], dilations=[3], pads=[2, 1], **FILLED),
    case("ConvTranspose", "n 3 w", "3 2 3", strides=[2], auto_pad="SAME_LOWER", **FILLED),
    case("ConvTranspose", "n 3 5", "3 2 4", strides=[3], output_shape=[13], **FILLED),
    case("ConvTranspose", "n 2 d h w", normal(2, 3, 2, 1, 3), strides=[2, 1, 2], **FILLED),
    case("DeformConv", "n 4 6 7", normal(6, 2, 3, 2), "n 24 3 3", normal(6), "n 12 3 3", group=2,
         offset_group=2, **WINDOW, **FILLED),
    case("DeformConv", "n 8 h w", normal(4, 8, 1, 1), "n 2 h w", **FILLED),
    case("Col2Im", "n 12 9", [6, 8], [3, 2], strides=[2, 3], pads=[1, 0, 1, 1], **FILLED),
    case("Col2Im", "n 6 4", fed([5, 6]), [2, 3], strides=[2, 1], dilations=[1, 2], **FILLED),
    *(case("MaxPool", IMAGE, outputs=2, ceil_mode=1, storage_order=order, **WINDOW)
      for order in [0, 1]),
    case("MaxPool", BYTE_IMAGE, kernel_shape=[2, 2], dilations=[2, 1], auto_pad="VALID"),
    case("AveragePool", IMAGE, ceil_mode=1, count_include_pad=1, **WINDOW),
    case("AveragePool", ROWS, kernel_shape=[4], strides=[3], auto_pad="SAME_LOWER"),
    case("LpPool", IMAGE, p=3, **WINDOW),
    *(case(f"Global{name}Pool", IMAGE, opset=21) for name in ["Average", "Lp", "Max"]),
    case("MaxUnpool", "1 2 3", np.arange(12)[::2].reshape(1, 2, 3), kernel_shape=[2], strides=[2],
         **ONCE),
]  # fmt: skip

SCALES = (f32(0.02), u8(131))
QUANTIZED = [
    case("QuantizeLinear", ROWS, *SCALES),
    case("QuantizeLinear", ROWS, Input("h", low=0.01, high=0.1), Input("h", "int8", -9, 9)),
    case("QuantizeLinear", "n 7", Input("n 3", low=1e-4, high=1e-3), block_size=3,
         output_dtype=TensorProto.INT16, **FILLED),
    case("QuantizeLinear", SCALAR, *SCALES, **ONCE),
    case("DequantizeLinear", BYTES, "40", Input("40", "uint8", 0, 256), axis=-1),
    case("DequantizeLinear", WHOLE, SCALAR),
    case("DynamicQuantizeLinear", ROWS, outputs=3, **FILLED),
    case("DynamicQuantizeLinear", Input(ROWS, low=0, high=0), outputs=3, **ONCE),
    case("MatMulInteger", BYTES, BYTE_MATRIX, u8(7), np.arange(19, dtype=i8)),
    case("QLinearMatMul", BYTES, *SCALES, BYTE_MATRIX, np.linspace(0.01, 0.02, 19, dtype=f32),
         np.zeros(19, i8), f32(0.1), u8(100)),
    case("ConvInteger", BYTE_IMAGE, BYTE_FILTERS.view(u8), u8(7), u8(9), group=2, **WINDOW,
         **FILLED),
    case("QLinearConv", BYTE_IMAGE, *SCALES, BYTE_FILTERS, np.linspace(0.01, 0.02, 6, dtype=f32),
         np.zeros(6, i8), f32(0.1), u8(100), np.arange(6, dtype=np.int32) * 99, group=2, **WINDOW),
]  # fmt: skip

SHAPES = [
    case("Reshape", ROWS, fed([0, -1]), **FILLED),
    case("Reshape", "n 6", [-1, 2, 3]),
    case("Reshape", "0 w", fed([3, 0]), allowzero=1, **ONCE),
    case("Reshape", SCALAR, [1, -1], **ONCE),
    case("Flatten", IMAGE, axis=-1),
    case("Squeeze", "n 1 w", fed([1])),
    case("Unsqueeze", SCALAR, [0, -1], **ONCE),
    case("Expand", "n 1 c", fed([2, 1, 4, 3])),
    case("Expand", SCALAR, fed([0, 3]), **ONCE),
    case("Concat", ROWS, "n 2 w", ROWS, axis=1),
    case("Split", "n 9", fed([2, 0, 7]), axis=1, outputs=3),
    case("Slice", ROWS, fed([-2, 1]), fed([-(2**63), 2**63 - 1]), [2, 0], [-2, 1]),
    case("Range", fed(9), fed(-4), fed(-3), **ONCE),
    case("Range", fed(1, "float32"), fed(0, "float32"), f32(0.3), **ONCE),
    case("Range", fed(1, "float32"), f32(2), f32(0.3), **ONCE),
    case("ConstantOfShape", fed([2, 0, 3]), **ONCE),
    case("Transpose", IMAGE, perm=[0, 3, 1, 2]),
    *(case("Pad", ROWS, fed([0, 2, -1, 0, 1, 3]), SCALAR, mode=mode, **FILLED)
      for mode in ["constant", "edge", "reflect"]),
    case("Pad", ROWS, [3, 2], None, [-1], mode="wrap", **BY_EVALUATOR),
    case("Pad", "n w", [2, 0, 1, 1], f32(7)),
    case("CenterCropPad", ROWS, [6, 7], axes=[1, 2], **FILLED),
    case("Tile", "n w", fed([2, 3])),
    case("Tile", ROWS, [1, 0, 2]),
    case("Trilu", ROWS, fed(-2), upper=0),
    case("EyeLike", "n w", k=1),
    case("DepthToSpace", "n 8 h w", blocksize=2),
    case("SpaceToDepth", "n c 4 6", blocksize=2),
]  # fmt: skip

FEW = Input("n w", "int64", 0, 6)
INDEXING = [
    case("Gather", ROWS, indices("n d", 4), axis=1),
    case("Gather", "w", indices(SCALAR, 5)),
    case("GatherElements", ROWS, indices("n d 3", 4), axis=1),
    case("GatherND", IMAGE, indices("n c d 1", 4), batch_dims=2, **FILLED),
    case("GatherND", "h w", indices("n 2", 4)),
    *(case("ScatterElements", ROWS, indices("n d 3", 4), "n d 3", axis=1, reduction=kind)
      for kind in ["none", "add", "max"]),
    case("ScatterND", "h w", indices("n d 1", 4), "n d w", reduction="mul"),
    case("ScatterND", "h w", indices("n d 1", 4), "n d w", reduction="mean", opset=29,
         **BY_EVALUATOR),
    case("TensorScatter", "n c w 2", "n c d 2", Input("n", "int64", 0, 99), mode="circular",
         opset=24, **BY_EVALUATOR),
    case("ReverseSequence", "h n w", Input("n", "int64", 1, 5)),
    case("OneHot", indices("n w", 7), fed(5), floats(2, 3), axis=1),
    case("OneHot", indices(SCALAR, 4), 5, floats(2, 3), **ONCE, **BY_EVALUATOR),
    case("TopK", ROWS, fed([3]), outputs=2),
    case("TopK", FEW, [5], largest=0, outputs=2),
    case("TopK", ROWS, fed([0]), axis=1, outputs=2),
    case("NonZero", MASK),
    case("NonZero", Input("w", low=0, high=0)),
    case("Compress", ROWS, Input("3", "bool"), axis=1),
    case("Compress", "w 2", Input("n", "bool")),
    case("Unique", FEW, outputs=4),
    case("Unique", FEW, outputs=4, sorted=0),
    case("Unique", Input("c w", "int64", 0, 2), outputs=4, axis=1, sorted=0),
    case("Unique", SCALAR, outputs=4, **ONCE),
    case("TfIdfVectorizer", FEW, mode="TFIDF", min_gram_length=1, max_gram_length=3,
         max_skip_count=2, ngram_counts=[0, 2, 6], ngram_indexes=range(5),
         pool_int64s=[4, 1, 2, 3, 0, 0, 1, 2, 3], weights=[0.5, 1.0, 2.0, 3.0, 4.0], **FILLED),
    case("TfIdfVectorizer", FEW, mode="IDF", min_gram_length=1, max_gram_length=1, max_skip_count=0,
         ngram_counts=[0], ngram_indexes=[3, 0, 1], pool_int64s=[2**40, 5, 2], **FILLED),
]  # fmt: skip


def resize(*operands, how="half_pixel", **options):
    return case("Resize", *operands, coordinate_transformation_mode=how, **options)


HOWS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
REGIONS = Input("n 4", low=-2, high=12), Input("n", "int64", 0, 2)
BINS = {"output_height": 3, "output_width": 2, "spatial_scale": 0.8}
BOXES = Input("n w 4", low=0, high=1), Input("n c w", low=0, high=1)
IMAGES = [
    *(resize(IMAGE, None, floats(1, 1, 0.7, 2.5), how=how, mode="linear") for how in HOWS),
    *(resize(IMAGE, None, None, [7, 15], how=how, axes=[2, 3], nearest_mode=rounding, **FILLED)
      for how, rounding in zip(HOWS, ["floor", "ceil", "round_prefer_ceil"] * 2, strict=False)),
    resize("n c 10 5", None, floats(1, 1, 0.7, 0.6), how="asymmetric", nearest_mode="floor"),
    resize(IMAGE, None, floats(1, 1, 2, 3)),
    resize("n c 3 40", None, floats(1, 1, 1.5, 2), how="asymmetric", nearest_mode="floor"),
    resize("n c 3 40", None, floats(1, 1, 2.1, 4), how="pytorch_half_pixel"),
    resize("n c 3 40", None, None, [6, 120], axes=[2, 3], nearest_mode="round_prefer_ceil"),
    resize("n c 3 40", None, floats(1, 1, 3, 2), how="asymmetric"),
    resize(IMAGE, None, fed([0.6, 1.7], "float32"), axes=[2, 3], mode="cubic", exclude_outside=1),
    resize(IMAGE, None, None, fed([3, 4]), axes=[2, 3], mode="linear", antialias=1, **FILLED),
    resize(IMAGE, None, None, [6, 6], axes=[2, 3], keep_aspect_ratio_policy="not_larger", **FILLED),
    resize(IMAGE, floats(0.2, -0.1, 0.7, 1.2), None, [4, 6], axes=[2, 3], mode="linear",
           how="tf_crop_and_resize", extrapolation_value=9.0, **FILLED, **BY_EVALUATOR),
    resize(BYTE_IMAGE, None, floats(1, 1, 1, 2), mode="cubic", **FILLED, **BY_EVALUATOR),
    *(case("GridSample", IMAGE, Input("n d 6 2", low=-2.5, high=2.5), mode=mode,
           padding_mode=border, align_corners=corners)
      for mode in ["linear", "nearest", "cubic"]
      for border in ["zeros", "border", "reflection"]
      for corners in [0, 1]),
    case("GridSample", "n 8 d h w", Input("n 2 3 4 3", low=-1.2, high=1.2)),
    case("AffineGrid", "2 3 4", fed([2, 1, 3, 1, 5]), align_corners=0, **ONCE),
    case("RoiAlign", "2 c h w", *REGIONS, **BINS, **BY_EVALUATOR),
    case("RoiAlign", "2 8 h w", *REGIONS, mode="max", sampling_ratio=2, **BINS, opset=16),
    case("MaxRoiPool", "1 c h w", floats([0, 1, 1, 6.5, 3], [0, -3, 2, 40, 2], [0, 50, 0, 60, 5]),
         pooled_shape=[2, 3], opset=21, **FILLED),
    case("NonMaxSuppression", *BOXES, fed([7]), fed([0.3], "float32"), fed([0.4], "float32")),
    case("NonMaxSuppression", *BOXES, [2**63 - 1], floats(0.1), center_point_box=1),
    case("NonMaxSuppression", *BOXES, [9], floats(0.5), floats(2)),
    case("NonMaxSuppression", "2 n 4", "2 c n", [9], **BY_EVALUATOR),
]  # fmt: skip

SIGNALS = [
    case("DFT", "n w 1", onesided=1, **BY_EVALUATOR),
    case("DFT", "h n 2", fed(12), 0, inverse=1, **BY_EVALUATOR),
    case("DFT", "n 201 2", inverse=1, onesided=1, **BY_EVALUATOR),
    case("DFT", "n 9 2", 15, inverse=1, onesided=1, **BY_EVALUATOR),
    *(case("DFT", f"n {length} 2", **BY_EVALUATOR) for length in [1, 67, 134, 4096]),
    case("STFT", "n w 1", 2, "4", **FILLED),
    case("STFT", "n w", 2, "4", **FILLED),
    case("STFT", "n w 2", fed(3), None, fed(5), onesided=0, **FILLED, **BY_EVALUATOR),
    case("MelWeightMatrix", fed(20), 400, 16_000, f32(20), f32(7600), **ONCE, **BY_EVALUATOR),
    case("HannWindow", fed(10), **ONCE),
]

FAMILIES = {
    "elementwise": ELEMENTWISE, "reductions": REDUCTIONS, "norms": NORMS, "products": PRODUCTS,
    "windows": WINDOWS, "quantized": QUANTIZED, "shapes": SHAPES, "indexing": INDEXING,
    "images": IMAGES, "signals": SIGNALS,
}  # fmt: skip

NO_ROI = np.zeros(0, f32)
# Each operator before its inputs, attributes or meaning last changed.
OLD_OPSETS = [
    case("ArgMax", ROWS, opset=7, **FILLED),
    case("AveragePool", IMAGE, **WINDOW, opset=7),
    case("BatchNormalization", ROWS, "h w", "h w", "h w", Input("h w", low=1), spatial=0, opset=7),
    case("BatchNormalization", ROWS, "h", "h", "h", Input("h", low=1), opset=9),
    case("Clip", ROWS, min=-1.0, opset=7),
    case("DepthToSpace", "n 8 h w", blocksize=2, opset=7),
    case("DequantizeLinear", BYTES, *SCALES, opset=10),
    case("DFT", "n 6 4 1", opset=17, **FILLED),
    case("Dropout", ROWS, ratio=0.9, opset=7),
    case("Dropout", ROWS, f32(0.9), outputs=2, opset=12),
    case("Erf", fed([-9, 0, 1, 9]), opset=9, **ONCE, **by(lambda _: [-1, 0, 0, 1])),
    case("Gemm", "n w", "w h", "h", opset=7),
    case("GridSample", IMAGE, Input("n d 6 2", low=-1, high=1), mode="bicubic", opset=16),
    case("GroupNormalization", "n 6 h w", "2", "2", num_groups=2, opset=18, **FILLED),
    *(case(name, ROWS, opset=opset) for name in SOFTMAXES for opset in [7, 12]),
    case("LpPool", IMAGE, **WINDOW, opset=7),
    case("MaxPool", IMAGE, **WINDOW, opset=7),
    case("MeanVarianceNormalization", IMAGE, axes=[1, 3], opset=9, **FILLED),
    case("OneHot", Input("n w", low=0, high=7), fed([5], "float32"), floats(2, 3), opset=9),
    case("Pad", ROWS, pads=[0, 1, -1, 0, 2, 3], value=1.5, opset=7),
    case("Pad", ROWS, [0, 1, 2, 0, 2, 3], mode="edge", opset=11, **FILLED),
    case("PRelu", ROWS, "h 1", opset=7),
    case("QuantizeLinear", ROWS, f32(0.02), opset=10),
    *(case(f"Reduce{name}", POSITIVE, axes=[1], opset=opset) for name, opset in [
        ("L1", 7), ("L2", 11), ("LogSum", 13), ("LogSumExp", 17), ("Max", 12), ("Mean", 17),
        ("Min", 7), ("Prod", 11), ("Sum", 12), ("SumSquare", 17),
    ]),
    *(case("Resize", IMAGE, floats(1, 1, 0.6, 1.7), mode=mode, opset=10)
      for mode in ["nearest", "linear"]),
    resize(IMAGE, NO_ROI, floats(1, 1, 0.6, 1.7), how="tf_half_pixel_for_nn", opset=11),
    resize("1 2 h w", NO_ROI, NO_ROI, [1, 2, 7, 7], mode="cubic", opset=11, **FILLED),
    case("RoiAlign", "2 c h w", *REGIONS, **BINS, opset=10),
    case("Scatter", ROWS, Input("n 1 w", "int64", 0, 4), "n 1 w", axis=1, opset=9),
    case("Shape", ROWS, opset=7),
    case("Slice", ROWS, starts=[1, -3], ends=[99, -1], axes=[1, 2], opset=9),
    case("Split", "n 9", split=[2, 7], axis=1, outputs=2, opset=11),
    case("Split", "n 9", axis=1, outputs=3, opset=13),
    case("Squeeze", "n 1 w", axes=[1], opset=11),
    case("TopK", ROWS, k=3, outputs=2, opset=9),
    case("Unsqueeze", ROWS, axes=[1, -1], opset=11),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    case("Upsample", IMAGE, floats(1, 1, 2.5, 3), opset=9),
]  # fmt: skip
