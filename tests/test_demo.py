import numpy as np

import tensmith as ts
from support import assert_close, normal
from tensmith import demo


def test_the_demos_transformer_matches_float64_numpy_at_any_size():
    layers = demo.random_layers()[:2]
    model = ts.compile(demo.encoder_in_onnx(layers))
    for batch, length in [(1, 128), (1, 1), (3, 37), (2, 130), (1, 600)]:
        x = normal(batch, length, demo.WIDTH)
        assert_close(model(x), demo.encoder_in_numpy(layers, x.astype(np.float64)))
