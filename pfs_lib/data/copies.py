"""Which images are copies of each other, though renamed, resized, recompressed, darker or framed a little apart.

A fast search proposes the images whose coarse structure is most alike. Each proposal is then checked pixel by pixel.
"""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from tqdm.auto import tqdm

from pfs_lib.data.dataset import is_stack
from pfs_lib.data.decode import Sources
from pfs_lib.data.preparation import prepare

SIDE = 64  # of the grey thumbnails that are compared
INSIDE = np.s_[4:-4, 4:-4]  # what two framings of a picture still share
NEIGHBOURS = 24  # the last of them tells how near the crowd of unrelated images is
EXACT_UP_TO = 2000  # images; a forest over a few of them may find too few neighbours
STANDS_OUT = 0.5  # a pair under this share of the crowd's squared distance is worth aligning
SAME_FRAMING = 0.06  # a pair under this squared distance is checked as it lies, however near the crowd is
MAX_MISSES = 3  # an image's farther neighbours are not checked once this many have failed
ALIGNMENT_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3)
MIN_DETAIL_CORRELATION = 0.85
MAX_MEAN_ERROR = 0.09  # root mean square, as a share of the image's standard deviation
MAX_LOCAL_ERROR = 0.2  # as a share of the image's range
DOUBTFUL = 2  # a pair that stands out, and is within this many times those errors, is a lookalike


class Copies(NamedTuple):
    groups: np.ndarray  # (N,): copies share a number; the numbers rise from 0 in order of first appearance
    lookalikes: np.ndarray  # (pairs, 2): images with the same fine detail that differ too much to be called copies


def find_copies(sources: Sources, known_groups: np.ndarray | None = None, search: bool = True) -> Copies:
    """Images are in one group if a chain of copies, or of equal `known_groups`, links them."""
    linked, lookalikes = DisjointSet(range(len(sources))), []
    if known_groups is not None:
        _link_equal(linked, known_groups.tolist())
    if search:
        images = np.asarray(sources) if is_stack(sources) else prepare(sources, (SIDE, SIDE), "stretch", False)[0]
        distinct = _link_equal(linked, [hashlib.sha256(image.tobytes()).digest() for image in images])
        lookalikes = _link_near(linked, images, distinct)
    numbers: dict[int, int] = {}
    groups = [numbers.setdefault(linked[image], len(numbers)) for image in range(len(sources))]
    return Copies(np.array(groups), np.array(lookalikes, int).reshape(-1, 2))


def _link_equal(linked: DisjointSet, keys: list[object]) -> list[int]:
    """Returns the first image with each key."""
    firsts: dict[object, int] = {}
    for image, key in enumerate(keys):
        linked.merge(image, firsts.setdefault(key, image))
    return list(firsts.values())


def _link_near(linked: DisjointSet, images: np.ndarray, chosen: list[int]) -> list[tuple[int, int]]:
    """Returns the lookalikes."""
    signatures = np.array([_signature(images[image]) for image in _progress(chosen, "Describing images")])
    has_structure = signatures.any(axis=1)  # flat images are copies only if they are equal
    numbers = np.array(chosen)[has_structure]
    if len(numbers) < 2:
        return []
    with ThreadPoolExecutor(1) as thread:  # a new thread has its own OpenCV generator, always seeded alike
        neighbours, distances = thread.submit(_nearest, signatures[has_structure]).result()
    crowd = distances[:, -1] if len(numbers) > NEIGHBOURS else np.full(len(numbers), 2.0)
    stands_out = distances < STANDS_OUT * np.minimum(crowd[:, None], crowd[neighbours])
    proposed = (stands_out | (distances < SAME_FRAMING)) & (neighbours != np.arange(len(numbers))[:, None])
    failed: dict[tuple[int, int], bool] = {}  # whether each pair that failed is a lookalike
    for row in _progress(np.flatnonzero(proposed.any(axis=1)).tolist(), "Comparing images"):
        misses = 0
        for column in np.flatnonzero(proposed[row]):
            first, second = sorted(numbers[[row, neighbours[row, column]]].tolist())
            if (first, second) not in failed and not linked.connected(first, second):
                difference = _difference(images[first], images[second], stands_out[row, column])
                if difference < 1:
                    linked.merge(first, second)
                else:
                    failed[first, second] = difference < DOUBTFUL and stands_out[row, column]
            misses += (first, second) in failed
            if misses == MAX_MISSES:
                break
    return [pair for pair, is_lookalike in failed.items() if is_lookalike]


def _progress(items: list[int], task: str) -> tqdm:
    return tqdm(items, task, unit="image", leave=False, delay=2)


def _thumbnail(image: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2:] == (3,) else image
    method = cv2.INTER_AREA if min(image.shape[:2]) >= SIDE else cv2.INTER_CUBIC
    return cv2.resize(grey, (SIDE, SIDE), interpolation=method).astype(np.float32)


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (2 * round(2 * sigma) + 1,) * 2, sigma)


def _detail(image: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    """What lies between two scales, at even contrast: a faint texture counts as much as a bold line."""
    band = _blur(image, fine) - _blur(image, coarse)
    return band / (np.sqrt(_blur(band * band, coarse)) + 1)


def _signature(image: np.ndarray) -> np.ndarray:
    """A unit vector, or zeros for a flat image."""
    half = cv2.resize(_thumbnail(image), (SIDE // 2, SIDE // 2), interpolation=cv2.INTER_AREA)
    vector = cv2.resize(_detail(half, 1, 3)[2:-2, 2:-2], (14, 14), interpolation=cv2.INTER_AREA).ravel()
    length = np.linalg.norm(vector)
    return vector / length if length > 0.01 else np.zeros_like(vector)


def _nearest(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Neighbours and their squared distances, nearest first, from FLANN: exact, or from a forest of k-d trees."""
    is_small = len(signatures) <= EXACT_UP_TO
    index = cv2.flann.Index(signatures, {"algorithm": 0} if is_small else {"algorithm": 1, "trees": 4})
    return index.knnSearch(signatures, min(NEIGHBOURS, len(signatures)), params={"checks": 256})


def _difference(first: np.ndarray, second: np.ndarray, align: bool) -> float:
    """Under 1 for copies: they have the same fine detail, and one tone curve turns one into the other everywhere."""
    first, second = _thumbnail(first), _thumbnail(second)
    if align:
        second = _aligned(second, first)
    # The brighter may have lost its highlights, so it is predicted from the darker.
    darker, brighter = sorted((_blur(image, 1)[INSIDE].ravel() for image in (first, second)), key=np.mean)
    tones = (darker - darker.mean(dtype=float)) / (darker.std() + 1e-3)
    powers = np.array([np.ones_like(tones), tones, tones * tones, tones * tones * tones])  # (4, pixels)
    errors = brighter - np.linalg.lstsq(powers @ powers.T, powers @ brighter)[0] @ powers
    mean_error, local_error = errors.std() / (brighter.std() + 1), np.abs(errors).max() / (np.ptp(brighter) + 4)
    difference = max(mean_error / MAX_MEAN_ERROR, local_error / MAX_LOCAL_ERROR)
    if difference >= DOUBTFUL:
        return difference
    one, other = (_detail(image, 1, 3)[INSIDE] for image in (first, second))
    same_detail = np.vdot(one, other) > MIN_DETAIL_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other)
    return difference if same_detail else np.inf


def _aligned(image: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`image` under the small affine map that lays it best on `target`."""
    warp = np.eye(2, 3, dtype=np.float32)
    wanted, given = (_detail(each, 1, 4)[INSIDE] for each in (target, image))
    try:
        cv2.findTransformECC(wanted, given, warp, cv2.MOTION_AFFINE, ALIGNMENT_STOP, np.ones(given.shape, np.uint8), 1)
    except cv2.error:  # it did not converge
        return image
    corner = np.full(2, INSIDE[0].start)
    warp[:, 2] += corner - warp[:, :2] @ corner  # from the inside's coordinates to the whole's
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
