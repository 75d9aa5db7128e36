"""A 3x3 box blur of a uint8 image of any size, scheduled by hand: strips, vectors, a window."""

import numpy as np

import tensmith as ts

# What is computed. Sums of nine bytes need 16 bits.
height, width = ts.dim("height"), ts.dim("width")
image = ts.placeholder((height, width), "uint8", name="image")
padded = ts.pad(image, 1, mode="edge")
across = ts.compute(
    (height + 2, width),
    lambda y, x: sum(padded[y, x + step].astype("uint16") for step in range(3)),
    name="across",
)
blurred = ts.compute(
    (height, width),
    lambda y, x: ((across[y, x] + across[y + 1, x] + across[y + 2, x]) // 9).astype("uint8"),
    name="blurred",
)

# How. Threads take strips of 32 rows. Within a strip each row of `across` is computed once, just
# before it is first needed, into a ring of four rows that stays in cache.
s = ts.Schedule([blurred])
y, x = s[blurred].axes
strips, y = s[blurred].split(y, 32)
s[blurred].parallel(strips)
s[across].store_at(blurred, strips)
s[across].compute_at(blurred, y)
s[padded].inline()
for stage in (s[across], s[blurred]):
    # Only the vectors at the left and right borders pay for clamping and masks.
    stage.partition(stage.vectorize(stage.axes[1], 32))

blur = ts.compile([image, blurred], schedule=s)


def blur_with_numpy(pixels):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(pixels, 1, "edge"), (3, 3))
    return (windows.sum(axis=(2, 3)) // 9).astype(np.uint8)


if __name__ == "__main__":
    photo = np.random.default_rng(0).integers(0, 256, (1080, 1920), np.uint8)
    np.testing.assert_array_equal(blur(photo), blur_with_numpy(photo))
    print("the blur of a 1920x1080 image matches NumPy")
