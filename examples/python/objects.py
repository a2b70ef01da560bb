"""Each of two worker processes holds a Python object."""

import galop


class Counter:
    def __init__(self, start: int) -> None:
        worker = galop.current_worker()
        assert worker
        self.count = start + worker.id

    def add(self, request: dict[str, int]) -> dict[str, int]:
        self.count += request["by"]
        return {"count": self.count}


with galop.Session(2, mode="process") as session:
    counter = session.put(Counter)(start=10)  # one on each worker
    print(counter.method("add")({"by": 5}).get_all())  # [{'count': 15}, {'count': 16}]
