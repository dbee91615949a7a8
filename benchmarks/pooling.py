"""Images a second through `SplinePool.transform`, masks included: python benchmarks/pooling.py"""

import timeit
from functools import partial

import cv2
import numpy as np

from pfs_lib import SplinePool, load_dataset
from pfs_lib.training.presets import pool_preset

cases = {}
for name in ("mnist", "cifar10"):
    data = load_dataset(name)
    cases[f"{name}, default"] = SplinePool(), data.train_images[:20_000]
    cases[f"{name}, full preset"] = pool_preset(data, "full").features, data.train_images[:20_000]
cases["cifar10 enlarged to 320×320, default"] = (
    SplinePool(),
    np.array([cv2.resize(image, (320, 320)) for image in data.train_images[:200]]),
)
for label, (pool, images) in cases.items():
    seconds = np.median(timeit.repeat(partial(pool.fit(images).transform, images), number=1, repeat=3))
    print(f"{label}: {len(images) / seconds:,.0f} images/s")
