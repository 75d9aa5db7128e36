"""Two operators for which ONNX's evaluator takes a step of Python for every element.

It computes small results itself. These stand in for large ones, and for the shaken copies.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference.op_run import OpRun

from fuzz.graphs.walking import attributes_of

_MOST_STEPS = 3000


class MaxPool(OpRun):
    op_domain = ""

    def _run(self, x, kernel_shape, strides, dilations, pads, **_):
        rank = len(kernel_shape)
        widths = [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)]
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel_shape, dilations, strict=True)]
        padded = np.pad(x, widths, constant_values=-np.inf)
        windows = sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
        taken = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
        return (taken.max(tuple(range(-rank, 0))),)


class ConvTranspose(OpRun):
    op_domain = ""

    def _run(self, x, w, bias=None, *, strides, dilations, pads, output_padding, group, **_):
        rank, (batch, _, *image) = len(strides), x.shape
        reach = (np.array(image) - 1) * strides + 1
        full = reach + (np.array(w.shape[2:]) - 1) * dilations + output_padding
        y = np.zeros((batch, group * w.shape[1], *full), x.dtype)
        x, w = x.reshape(batch, group, len(w) // group, -1), w.reshape(group, -1, *w.shape[1:])
        for tap in np.ndindex(w.shape[3:]):
            starts = np.multiply(tap, dilations)
            part = y[:, :, *map(slice, starts, starts + reach, strides)]
            part += (w[:, :, :, *tap].mT @ x).reshape(part.shape)
        y = y[:, :, *map(slice, pads[:rank], np.maximum(full - pads[rank:], 0))]
        return (y if bias is None else y + bias.reshape(-1, *[1] * rank),)


def shortcut_for(node, arrays, is_copy):
    if node.op_type == "MaxPool":
        # With neither strides nor dilations, the evaluator reads only four equal pads rightly.
        window = attributes_of(node)
        is_dense = {*window["strides"], *window["dilations"]} == {1}
        is_misread = is_dense and window["pads"] != window["pads"][:1] * 4
        return MaxPool if is_copy or is_misread or 8 * arrays[0].size > _MOST_STEPS else None
    if node.op_type == "ConvTranspose":
        x, w = arrays[:2]
        steps = x.size * w.size // len(w) // x.shape[1]
        # With groups, the evaluator cuts the weights and the bias along the wrong axis.
        is_grouped = attributes_of(node)["group"] > 1
        return ConvTranspose if is_copy or is_grouped or not 0 < steps <= _MOST_STEPS else None
    return None
