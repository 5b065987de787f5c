"""TensorBoard event files, written synchronously so that a full disk raises in the caller."""

import io
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class TensorBoardWriter:
    """Appends to one new event file. Unlike `SummaryWriter`'s, its name holds no host name."""

    def __init__(self, directory: Path, first_step: int) -> None:
        directory.mkdir(exist_ok=True)
        self._path = directory / f"events.out.tfevents.{time.time():.6f}"
        self._write_event(Event(file_version="brain.Event:2"))
        # TensorBoard discards earlier files' events from this step on, as a resume repeats them.
        self._write_event(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(Event(step=step, summary=Summary(value=values)))

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        with self._path.open("ab") as file:
            file.write(record.getvalue())
