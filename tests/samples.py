"""Twenty rows of small rational numbers, on which many answers are known exactly."""

import numpy as np

i = np.arange(20.0)
z = 3 * i % 7
e = (7 * i % 11 - 5) / 4
y = 1 + 2 * i + e
y2 = y + 3 * z
w = 1 + i % 3
g = np.array(list("abc"))[np.arange(20) % 3]
yq = 1 + 2 * i + (i**3 % 23 - 11) / 4

for column in (i, z, e, y, y2, w, g, yq):
    column.setflags(write=False)
