"""Nodes of the com.microsoft operators. `one_node` makes a model and its inputs from each."""

import numpy as np
import onnx
import pytest

from support.models import Model

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def packed(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


class Fed:
    """An input of the model, where other arrays are weights. Its first sizes may have names."""

    def __init__(self, array, *names):
        self.array, self.shape = array, [*names, *array.shape[len(names) :]]


def one_node(operator, *operands, outputs=(0,), domain="com.microsoft", **attributes):
    m, feed, names = Model(), {}, []
    for operand in operands:
        if isinstance(operand, Fed):
            name = m.input(f"x{len(feed)}", operand.shape, operand.array.dtype)
            feed[name] = operand.array
        names.append(name if isinstance(operand, Fed) else "" if operand is None else operand)
    getattr(m, operator)(*names, outputs=max(outputs) + 1, domain=domain, **attributes)
    made = m.nodes[0].output
    made[:] = [name if number in outputs else "" for number, name in enumerate(made)]
    model = m.finish(*filter(None, made))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model, feed


def tokens(width, batch=2, length=5):
    return Fed(floats(batch, length, width), "batch", "length")


def case(*arguments, **keywords):
    return pytest.param(arguments, keywords, id=arguments[0])


IDS = Fed(np.int32([[1, 7, 3], [0, 2, 2]]), "batch", "length")
MASK = Fed(np.int32([[1, 1, 1], [1, 0, 0]]), "batch", "length")
NORM = (floats(24), floats(24))
SIGNED = RANDOM.integers(-64, 64, (24, 10), np.int8)


FUSED = [
    case("Gelu", tokens(24)),
    case("BiasGelu", tokens(24), floats(24)),
    case("FastGelu", tokens(24), floats(24)),
    case("QuickGelu", tokens(24)),
    case("SimplifiedLayerNormalization", tokens(24), floats(24), domain="", outputs=(0, 1)),
    case("SkipLayerNormalization", tokens(24), tokens(24), *NORM, floats(24), outputs=(0, 3)),
    case("SkipLayerNormalization", tokens(24), floats(5, 24), floats(24), epsilon=0.5),
    case("SkipSimplifiedLayerNormalization", tokens(24), tokens(24), *NORM, outputs=(0, 3)),
    case("EmbedLayerNormalization", IDS, MASK, floats(8, 24), floats(4, 24), floats(2, 24),
         *NORM, MASK, outputs=(0, 1, 2)),
    case("EmbedLayerNormalization", IDS, None, floats(8, 24), floats(4, 24), None, *NORM, None,
         np.int32([[3, 1, 2]]), outputs=(0, 1)),
    case("FusedMatMul", tokens(24), floats(7, 24), transB=1, alpha=0.5),
    case("FusedMatMul", Fed(floats(6, 2, 3, 4)), Fed(floats(6, 2, 3, 5)), transA=1,
         transBatchA=1, transBatchB=1),
    case("FusedGemm", Fed(floats(3, 8)), floats(5, 8), floats(5), transB=1,
         activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4),
    case("FusedConv", Fed(floats(1, 2, 5, 5)), floats(3, 2, 3, 3), floats(3),
         Fed(floats(1, 3, 3, 3)), activation="Clip", activation_params=[0.0, 2.0]),
    case("MatMulNBits", tokens(80), packed(7, 3, 16), floats(7, 3), K=80, N=7, block_size=32),
    case("MatMulNBits", tokens(48), packed(7, 3, 8), floats(21), packed(14), None, floats(7),
         K=48, N=7, block_size=16, bits=4),
    case("MatMulNBits", tokens(32), packed(7, 2, 8), floats(7, 2), floats(7, 2), K=32, N=7,
         block_size=16),
    case("MatMulNBits", tokens(32), packed(7, 2, 16), floats(7, 2), packed(7, 2), K=32, N=7,
         block_size=16, bits=8),
    case("MatMulNBits", tokens(32), packed(7, 2, 4), floats(7, 2), K=32, N=7, block_size=16,
         bits=2),
    case("GatherBlockQuantized", packed(8, 24), Fed(np.array([[1, -1, 8]])), floats(8, 3),
         packed(8, 2), block_size=16),
    case("DynamicQuantizeMatMul", tokens(24), SIGNED, abs(floats(10)), None, floats(10)),
    case("MatMulIntegerToFloat", Fed(packed(2, 5, 24)), SIGNED, np.float32([0.1]),
         np.float32([0.2]), np.uint8([120]), np.int8([3]), floats(10)),
]  # fmt: skip


def cache(*shape):
    return Fed(floats(*shape), "batch", shape[1], "past")


def keeps(*shape):
    mask = RANDOM.integers(0, 2, shape, np.int32)
    mask[..., 0] = 1
    return Fed(mask)


PROJECTION = (floats(12, 48) / 3, floats(48))
ANGLES = RANDOM.uniform(0, 6, (12, 8)).astype(np.float32)
TABLES = (np.cos(ANGLES), np.sin(ANGLES))


ATTENTION = [
    case("Attention", tokens(12), *PROJECTION, Fed(np.int32([5, 2]), "rows"), num_heads=2),
    case("Attention", tokens(12), *PROJECTION, np.int32([5, 4, 1, 0]), num_heads=2,
         qkv_hidden_sizes=[12, 12, 24], scale=0.3),
    case("Attention", tokens(12), *PROJECTION, keeps(2, 5, 5), None, floats(1, 2, 5, 5),
         num_heads=2, mask_filter_value=-3.0),
    case("Attention", tokens(12), *PROJECTION, keeps(2, 8), Fed(floats(2, 2, 2, 3, 8)),
         num_heads=2, unidirectional=1, outputs=(0, 1)),
    case("QAttention", Fed(packed(2, 5, 24)), SIGNED[:, :6], floats(6), np.float32(0.01),
         np.float32(0.02), keeps(2, 5), np.uint8(128), np.int8(0), num_heads=1),
    case("MultiHeadAttention", tokens(16), Fed(floats(2, 7, 16)), Fed(floats(2, 7, 8)),
         floats(40), keeps(2, 7), floats(2, 1, 5, 7), num_heads=2),
    case("MultiHeadAttention", tokens(16), cache(2, 2, 7, 8), cache(2, 2, 7, 8), floats(48),
         num_heads=2),
    case("MultiHeadAttention", tokens(16), tokens(16), tokens(16), None, None, None,
         cache(2, 2, 3, 8), cache(2, 2, 3, 8), num_heads=2, unidirectional=1,
         outputs=(0, 1, 2)),
    case("RotaryEmbedding", tokens(32), Fed(np.array([3])), *TABLES),
    case("RotaryEmbedding", Fed(floats(2, 2, 3, 24)), Fed(np.array([[0, 4, 5], [9, 1, 1]])),
         *TABLES, interleaved=1, rotary_embedding_dim=16, num_heads=2),
]  # fmt: skip


def grouped_feed(length, past, lasts, is_packed):
    batch = len(lasts)
    fresh = [tokens(128, batch, length), None, None]
    fresh = fresh if is_packed else [tokens(width, batch, length) for width in (64, 32, 32)]
    sizes = [Fed(np.int32(lasts), "batch"), Fed(np.array(max(lasts) + 1, np.int32))]
    return [*fresh, cache(batch, 2, past, 16), cache(batch, 2, past, 16), *sizes]
