"""Two trainers hold a matrix by rows. The three workers of an engine wake, and take its columns.

Only tickets pass through the controller. With the argument `cuda`, it runs on GPUs with CuPy.
"""

import importlib
import sys
from typing import Any

import galop

DEVICE = sys.argv[1] if sys.argv[1:] else "cpu"
ROWS, COLUMNS = 4, 6


def view(tensor: galop.Tensor) -> Any:
    return importlib.import_module("cupy" if DEVICE == "cuda" else "numpy").from_dlpack(tensor)


def train(rows: galop.Tensor) -> bytes:
    worker = galop.current_worker()
    assert worker
    for column in range(COLUMNS):
        view(rows)[:, column] = 10 * worker.id + column
    return rows.share(stream=galop.from_dlpack(view(rows)).stream)  # the one that wrote to it


def update(columns: galop.Tensor, tickets: list[bytes]) -> object:
    worker = galop.current_worker()
    assert worker
    width, row = columns.shape[1], 0
    for ticket in tickets:
        theirs = view(galop.open_ticket(ticket, stream=worker.stream))  # no copy
        view(columns)[row : row + len(theirs)] = theirs[:, worker.id * width :][:, :width]
        row += len(theirs)
    return view(columns).tolist()


with (
    galop.Session(2, mode="process", device=DEVICE) as trainer,
    galop.Session(3, mode="process", device=DEVICE) as engine,
):
    rows, columns = trainer.empty((ROWS // 2, COLUMNS), "int32"), engine.empty((ROWS, 2), "int32")
    engine.sleep(keep=False)  # the trainers can have its memory
    tickets = trainer.put(train)(rows).get_all()
    engine.wake()
    for part in engine.put(update)(columns, tickets).get_all():
        print(part)
