"""One module for each task, and one row in the table here."""

from s2s.errors import unknown_name
from s2s.tasks.translate import Translation

TASKS = {"translate": Translation}


def task_named(name: str) -> type[Translation]:
    if name not in TASKS:
        raise unknown_name("task", name, TASKS)
    return TASKS[name]
