"""Finding copies of an image that were saved again, resized or retouched, in O(n log n) time.

Each image gets a 512-bit SimHash (Charikar, 2002) of its 16 x 16 thumbnail. The share of bits in
which two hashes differ estimates the angle between the thumbnails, after each has lost its mean.
All arithmetic is on numbers that float32 holds exactly, so every machine finds the same copies.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt64
from PIL import Image

SIDE, WORDS = 16, 8
SMALLEST_SIDE = 8  # Smaller images resemble each other by chance.
LARGEST_SIDE = 64  # A larger image file is shrunk by Pillow first. Smaller ones shrink in batches.
NEAR = 20  # Near-copies differ in at most this many bits: an angle of about 7 degrees.
_CHROMA_SIDE = 4  # JPEG keeps little detail in colour.
_SORTS, _WINDOW = 16, 6
# A cluster of more than this many images, and over half of a class, is no set of copies: it is
# what that class looks like.
_FEW = 8
_SMALL_CROWD = 32  # A burst of photos may have this many, and is no crowd.

Hashes = UInt64[np.ndarray, "images words"]  # All zero for a blank or tiny image, or a vector.


class Pairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    bits: np.ndarray  # In which their hashes differ.


def hash_images(images: Shaped[np.ndarray, "images height width channels"]) -> Hashes:
    """For images of one size, which two matmuls shrink all at once."""
    hashes = np.zeros((len(images), WORDS), np.uint64)
    if images.ndim != 4 or min(images.shape[1:3]) < SMALLEST_SIDE:
        return hashes
    height, width, channels = images.shape[1:]
    rows, columns = _shrinking_weights(height), _shrinking_weights(width)
    step = max(1, 2**18 // images[0].size)  # A batch then stays in the CPU's cache.
    for start in range(0, len(images), step):
        batch = np.moveaxis(images[start : start + step], 3, 0)
        if batch.dtype != np.uint8:
            batch = batch - batch.min(axis=(0, 2, 3), keepdims=True).astype(float)
            batch = np.rint(255 * batch / batch.max(axis=(0, 2, 3), keepdims=True).clip(1e-300))
        lines = batch.reshape(-1, width).astype(np.float32)
        narrow = np.rint(lines @ columns).reshape(-1, height, SIDE)
        thumbnails = np.rint(rows.T @ narrow).reshape(channels, -1, SIDE**2)
        hashes[start : start + step] = _hash_thumbnails(thumbnails)
    return hashes


def _hash_thumbnails(planes: Float[np.ndarray, "channels images pixels"]) -> Hashes:
    luma, chroma, cells = _projections()
    if len(planes) != 3:
        return _packed(4 * np.rint(planes.mean(axis=0)) @ luma)
    red, green, blue = planes
    colours = np.rint(np.hstack([(red - green) @ cells, (blue - green) @ cells]) / 2)
    return _packed((red + 2 * green + blue) @ luma + colours @ chroma)


def near_pairs(hashes: Hashes, most_bits: int) -> Pairs:
    """Enough pairs within `most_bits` of each other to connect them all, with few misses.

    The hashes are sorted by each of several of their 64-bit pieces. Near-copies share a long
    prefix of some piece, so each hash is compared with only the next few in each order.
    """
    rows = np.flatnonzero(hashes.any(axis=1))
    words, found = np.ascontiguousarray(hashes[rows].T), [np.zeros((3, 0), int)]
    for number in range(_SORTS):
        key, screen = words[number % WORDS], words[(number + 1) % WORDS]
        if number >= WORDS:
            key = key << np.uint64(32) | key >> np.uint64(32)
        order = np.argsort(key, kind="stable")
        screen = screen[order]
        for gap in range(1, _WINDOW + 1):
            # One other word rules out nearly all pairs, at an eighth of the cost.
            places = np.flatnonzero(
                np.bitwise_count(screen[gap:] ^ screen[:-gap]) <= most_bits // 4
            )
            first, second = rows[order[places]], rows[order[places + gap]]
            bits = np.bitwise_count(hashes[first] ^ hashes[second]).sum(axis=1, dtype=int)
            found.append(np.stack([first, second, bits])[:, bits <= most_bits])
    return Pairs(*np.concatenate(found, axis=1))


def find_copies(
    digests: np.ndarray, hashes: Hashes, classes: Int[np.ndarray, " images"]
) -> Int[np.ndarray, " images"]:
    """A number for each image, which it shares with its exact copies and its near-copies."""
    _, firsts, content = np.unique(digests, return_index=True, return_inverse=True)
    return find_clusters(hashes[firsts], classes[firsts])[content]


def find_clusters(
    hashes: Hashes, classes: Int[np.ndarray, " images"]
) -> Int[np.ndarray, " images"]:
    """Copies are near each other, and far from the rest.

    Images that merely look alike, such as trousers on a black background, form a dense crowd. A
    cluster within a crowd is taken apart, by asking its pairs to be ever nearer.
    """
    count, pairs = len(hashes), near_pairs(hashes, 2 * NEAR)
    wider = connected(count, pairs.first, pairs.second)
    kept, undecided = np.ones(len(pairs.bits), bool), np.ones(count, bool)
    for most_bits in (NEAR, NEAR // 2, NEAR // 4, NEAR // 10, -1):
        kept &= ~undecided[pairs.first] | (pairs.bits <= most_bits)
        clusters = connected(count, pairs.first[kept], pairs.second[kept])
        size, crowd = np.bincount(clusters)[clusters], np.bincount(wider)[wider]
        is_crowded = crowd > np.maximum(2 * size, max(_SMALL_CROWD, count // 100))
        undecided &= (size > 1) & (is_crowded | _fills_a_class(clusters, classes))
        if not undecided.any():
            break
        wider = clusters
    return clusters


def connected(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The connected component of each of `count` nodes, given the two ends of each edge."""
    if not len(first):
        return np.arange(count, dtype=np.int32)
    from scipy import sparse  # Slow to import, and decoding workers do not need it.

    edges = sparse.coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return sparse.csgraph.connected_components(edges, directed=False)[1]


def _fills_a_class(clusters: np.ndarray, classes: np.ndarray) -> Bool[np.ndarray, " images"]:
    keys = clusters * np.int64(classes.max() + 1) + classes
    _, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
    most_of_a_class = (counts[cells] > _FEW) & (2 * counts[cells] > np.bincount(classes)[classes])
    return np.isin(clusters, clusters[most_of_a_class])


def _packed(projected: np.ndarray) -> Hashes:
    return np.packbits(projected > 0, axis=1).view("<u8")


@functools.cache
def _projections() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random directions for luma and for chroma, and the matrix that sums pixels into chroma cells.

    The directions are of +1 and -1. Each sums to 0 over each plane, and so ignores its mean.
    """
    random = np.random.RandomState(0)  # Its stream is frozen, so hashes outlast NumPy releases.

    def plane(size: int) -> np.ndarray:
        ranks = random.random_sample((size, 64 * WORDS)).argsort(axis=0)
        return np.where(ranks % 2, 1, -1).astype(np.float32)

    luma, chroma = plane(SIDE**2), np.vstack([plane(_CHROMA_SIDE**2) for _ in range(2)])
    cells = np.eye(_CHROMA_SIDE, dtype=np.float32).repeat(SIDE // _CHROMA_SIDE, axis=0)
    return luma, chroma, np.kron(cells, cells)


@functools.lru_cache(128)
def _shrinking_weights(size: int) -> np.ndarray:
    """Pillow's bilinear filter from `size` to `SIDE`, as a matrix of multiples of 2**-14."""
    identity = Image.fromarray(np.eye(size, dtype=np.float32))
    weights = np.asarray(identity.resize((SIDE, size), Image.Resampling.BILINEAR))
    return np.rint(2**14 * weights) / 2**14
