"""What masking changes that it should not: random blobs, and everything that it finds in real runs."""

import base64
import random
from collections import Counter

from benchmarks.corpus import corpora, parser, print_table
from snapshotstore.records.masking import MASK, Masker
from snapshotstore.records.packing import Packer

ENCODINGS = {
    "standard base64": lambda data: base64.b64encode(data).decode(),
    "URL-safe base64": lambda data: base64.urlsafe_b64encode(data).decode(),
    "standard base64, 76 a line": lambda data: base64.encodebytes(data).decode(),
    "URL-safe base64, 76 a line": lambda data: base64.encodebytes(data).decode().replace("+", "-").replace("/", "_"),
    "bytes": lambda data: data.decode("latin-1"),
    "hex": bytes.hex,
}


def changed_blobs(count, size=1_000_000):
    masker, changed = Masker(), dict.fromkeys(ENCODINGS, 0)
    for seed in range(count):
        data = random.Random(seed).randbytes(size)
        for name, encode in ENCODINGS.items():
            text = encode(data)
            changed[name] += masker.text(text) is not text
    return changed


def differences(original, masked):
    """Each line that differs, before and after."""
    if isinstance(original, dict):
        for key, item in original.items():
            yield from differences(item, masked.get(key, item))
    elif isinstance(original, list):
        for pair in zip(original, masked, strict=True):
            yield from differences(*pair)
    elif original != masked:
        for old, new in zip(str(original).split("\n"), masked.split("\n"), strict=False):
            if old != new:
                start = max(new.find(MASK) - 50, 0)
                yield old[start : start + 130].strip(), new[start : start + 130].strip()


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--blobs", type=int, default=1000, help="how many blobs of 1 MB in each encoding")
    options = arguments.parse_args()
    for name, runs in corpora(options.corpus).items():
        found = Counter(pair for run in runs for pair in differences(run, Packer(Masker()).pack(run)))
        print(f"{name}: {len(runs)} runs, {found.total()} lines masked")
        for (old, new), count in found.most_common():
            print(f"  {count:>3}  {old!r}\n       {new!r}")
    rows = [[name, options.blobs, count] for name, count in changed_blobs(options.blobs).items()]
    print_table(["Encoding", "Blobs", "Changed"], rows)


if __name__ == "__main__":
    main()
