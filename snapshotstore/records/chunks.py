"""Masks a stream's chunks as a whole, since a credential that is split over two matches nothing in either."""

from base64 import b64decode, b64encode
from typing import Any, NamedTuple

from snapshotstore.records.masking import Masker
from snapshotstore.records.packing import Packer, Premasked, Prepacked

_BYTES = ("bytes", "bytearray")


class Chunk(NamedTuple):
    """Packed as it was when it came, but with its text not yet masked. It must go through `masked_chunks`."""

    data: Any
    flags: int


class _Holding(Packer):
    """Masking the first piece of a key by itself would hide what the next pieces are."""

    def __init__(self, masker: Masker) -> None:
        super().__init__(masker)

    def _text(self, text: str) -> str:
        self._spend(len(text))
        return text

    def _bytes(self, data: bytes) -> Any:
        return b64encode(data).decode()


def held(masker: Masker, item: Any) -> str | Chunk:
    if type(item) is str:
        return item
    packer = _Holding(masker)
    return Chunk(packer.pack(item), packer.flags)


class _Leaf(NamedTuple):
    holder: Any
    key: Any
    is_bytes: bool

    def read(self) -> str:
        text: str = self.holder[self.key]
        return b64decode(text).decode("latin-1") if self.is_bytes else text

    def write(self, text: str) -> None:
        self.holder[self.key] = b64encode(text.encode("latin-1")).decode() if self.is_bytes else text


def masked_chunks(masker: Masker, chunks: list[Any]) -> Any:
    """A list of as many chunks, of the same shapes, for a packer. Texts at the same place in each are one text."""
    masker.read_environment()
    chunks = [chunk if type(chunk) is Chunk else held(masker, chunk) for chunk in chunks]
    data = [chunk.data if type(chunk) is Chunk else chunk for chunk in chunks]
    texts: dict[tuple[Any, ...], list[_Leaf]] = {}
    for index in range(len(data)):
        _gather(data, index, (), texts)
    changed = [_mask(masker, leaves) for leaves in texts.values()]
    items = [Prepacked(new, old.flags) if type(old) is Chunk else new for old, new in zip(chunks, data, strict=True)]
    return Premasked(items) if any(changed) else items


def _mask(masker: Masker, leaves: list[_Leaf]) -> bool:
    pieces = [leaf.read() for leaf in leaves]
    masked = masker.pieces(pieces) if len(set(pieces)) > 1 else pieces
    alone = {piece: piece if piece in masker.clean_texts else masker.text(piece) for piece in set(masked)}
    changes = [(leaf, alone[new]) for leaf, old, new in zip(leaves, pieces, masked, strict=True) if alone[new] != old]
    for leaf, text in changes:
        leaf.write(text)
    return bool(changes)


def _gather(holder: Any, key: Any, path: tuple[Any, ...], texts: dict[tuple[Any, ...], list[_Leaf]]) -> None:
    node = holder[key]
    if type(node) is str:
        texts.setdefault(path, []).append(_Leaf(holder, key, False))
    elif type(node) is list:
        for index in range(len(node)):
            _gather(node, index, (*path, index), texts)
    elif type(node) is dict:
        tag = node.get("$")
        if tag in _BYTES:
            texts.setdefault((*path, bytes), []).append(_Leaf(node, "v", True))
        elif tag is None or "type" in node or type(node["v"]) is list:  # not a date or a number written as text
            # Parallel tool calls arrive interleaved, each with its index.
            path = (*path, number) if type(number := node.get("index")) is int and len(path) > 1 else path
            for name in node:
                if tag is None or name not in ("$", "type"):
                    _gather(node, name, (*path, name), texts)
