"""The longest common subsequence of two lists, with one integer's bits for each row of the table."""

from collections.abc import Hashable, Sequence

Pair = tuple[int | None, int | None]
_BLOCK = 12_000


def align(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """Every position of both, in order, side by side where they are matched.

    Long lists go a block at a time, keeping the first half of each result, so that time and memory stay linear.
    """
    pairs: list[Pair] = []
    i = j = 0
    while True:
        while i < len(a) and j < len(b) and a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        last = max(len(a) - i, len(b) - j) <= _BLOCK
        start_a, start_b = i, j
        for x, y in _block(a[i : i + _BLOCK], b[j : j + _BLOCK]):
            pairs.append((None if x is None else i, None if y is None else j))
            i, j = i + (x is not None), j + (y is not None)
            if not last and max(i - start_a, j - start_b) >= _BLOCK // 2:
                break
        if last:
            return pairs


def _block(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Pair]:
    """The table is built from the ends, so that reading it back matches the earliest of equal items."""
    places: dict[Hashable, int] = {}
    for bit, item in enumerate(reversed(b)):
        places[item] = places.get(item, 0) | 1 << bit
    rows = [everything := (1 << len(b)) - 1]
    for item in reversed(a):
        matched = rows[-1] & places.get(item, 0)
        rows.append((rows[-1] + matched | rows[-1] - matched) & everything)
    pairs: list[Pair] = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif rows[len(a) - i] >> (len(b) - j - 1) & 1:  # b[j] adds nothing to the best match of what is left
            pairs.append((None, j))
            j += 1
        else:
            pairs.append((i, None))
            i += 1
    return [*pairs, *((x, None) for x in range(i, len(a))), *((None, y) for y in range(j, len(b)))]
