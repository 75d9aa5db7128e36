"""Histogram equalisation in one kernel: a scatter, a scan, and a gather through a table."""

import numpy as np

import tensmith as ts

height, width = ts.dim("height"), ts.dim("width")
image = ts.placeholder((height, width), "uint8", name="image")
row, column = ts.reduce_axis(height, name="row"), ts.reduce_axis(width, name="column")

histogram = ts.scatter((256,), image[row, column], 1, (row, column), name="histogram")
at_most = ts.scan((256,), lambda before, level: before + histogram[level], name="at_most")
table = ts.compute(
    (256,), lambda level: (at_most[level] * 255 // (height * width)).astype("uint8"), name="table"
)
equalized = ts.compute(image.shape, lambda y, x: table[image[y, x]], name="equalized")

# Threads cannot share one histogram, so `rfactor` gives each strip of 64 rows its own.
s = ts.Schedule([equalized])
strips, _ = s[histogram].split(s[histogram].reduce_axes[0], 64)
per_strip = s[histogram].rfactor(strips)
s[per_strip].parallel(s[per_strip].axes[0])
s[histogram].vectorize(s[histogram].axes[0], 8)
s[equalized].parallel(s[equalized].axes[0])

equalize = ts.compile([image, equalized], schedule=s)


def equalize_with_numpy(pixels):
    counts = np.bincount(pixels.ravel(), minlength=256)
    return (counts.cumsum() * 255 // pixels.size).astype(np.uint8)[pixels]


if __name__ == "__main__":
    dull = np.random.default_rng(0).normal(100, 10, (1080, 1920)).astype(np.uint8)
    vivid = equalize(dull)
    np.testing.assert_array_equal(vivid, equalize_with_numpy(dull))
    print(f"levels {dull.min()} to {dull.max()} became {vivid.min()} to {vivid.max()}, as in NumPy")
