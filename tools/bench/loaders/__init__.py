"""The photo workload in each loader. A builder takes `workers`, and returns an iterable of epochs.

Every loop gives shuffled (uint8 N x 3 x 224 x 224 images, labels), antialiased, with any strides.
"""

BATCH = 100
SIDE = 224
BUFFER = 1000  # samples, for the loaders that shuffle through a buffer
