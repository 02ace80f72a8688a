"""What a wrapped generator yields, kept until it ends and then masked as a whole."""

from typing import Any

from snapshotstore.capture.run import Run
from snapshotstore.records.chunks import held, masked_chunks


def frozen(run: Run, item: Any) -> Any:
    if type(item) is str:
        return item
    if run.recorder is None or not run.recording:
        return item if run.director else None
    return held(run.recorder.masker, item)


def whole_stream(run: Run, items: list[Any]) -> Any:
    if run.recorder is None:
        return items
    try:
        return masked_chunks(run.recorder.masker, items)
    except Exception as error:
        run.lost("a stream's chunks", error)
        return None
