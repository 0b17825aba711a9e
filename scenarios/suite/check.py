"""Checks the end state of the task in CTXTAX_TASK: its change is made, and nothing else has changed."""

import json
import os
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from project import DATABASE, ENTITIES, FILES, HISTORY, LONG_ID, git, rule

START = [commit.subject for commit in HISTORY]


@dataclass
class Repository:
    branch: str = "main"
    branches: set[str] = field(default_factory=lambda: {"main"})
    subjects: list[str] = field(default_factory=lambda: START)
    staged: set[str] = field(default_factory=lambda: {"notes/plan.md"})
    in_last_commit: set[str] = field(default_factory=lambda: {"notes/plan.md"})


@dataclass
class Change:
    """`None` removes a file."""

    files: dict[str, str | None] = field(default_factory=dict)
    sql: str = ""
    entities: dict[str, list[str]] = field(default_factory=dict)
    relations: set[str] = field(default_factory=set)
    repository: Repository = field(default_factory=Repository)


def edited(name: str, old: str, new: str) -> dict[str, str | None]:
    return {name: FILES[name].replace(old, new)}


def answer(value: object) -> Change:
    return Change(files={"answer.txt": str(value)})


def queried(sql: str) -> object:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(DATABASE)
        return database.execute(sql).fetchone()[0]


REQUESTS = [line.split(",") for line in FILES["data/requests.csv"].splitlines()[1:]]
PAGES = [json.loads(text) for name, text in FILES.items() if name.startswith("data/pages/")]
RENAMED = {**edited("src/api.py", "fetch_user", "load_user"), **edited("src/accounts.py", "fetch_user", "load_user")}

CHANGES: dict[str, Callable[[], Change]] = {
    "add-item": lambda: Change(files={"todo.md": FILES["todo.md"] + "- book dentist"}),
    "edit-in-large-file": lambda: Change(files=edited("src/limits.py", "LIMIT_1777 = 12439\n", "LIMIT_1777 = 5\n")),
    "edit-one-of-many-alike": lambda: Change(files=edited("src/pricing.py", rule(141), rule(141).replace("100", "250"))),
    "rename-across-files": lambda: Change(files=RENAMED),
    "edit-beside-long-id": lambda: Change(files=edited("config.json", "0.20", "0.25")),
    "move-file": lambda: Change(files={"reports/march.txt": None, "archive/march.txt": FILES["reports/march.txt"]}),
    "find-failed-test": lambda: answer("test_case_1811"),
    "count-in-csv": lambda: answer(sum(row[1:3] == ["/api/pay", "500"] for row in REQUESTS)),
    "largest-in-csv": lambda: answer(max(REQUESTS, key=lambda row: int(row[3]))[0]),
    "sum-over-pages": lambda: answer(sum(item["cents"] for page in PAGES for item in page["items"])),
    "last-of-pages": lambda: answer(479),
    "copy-long-id": lambda: answer(LONG_ID + 2 * 613),
    "edit-japanese": lambda: Change(files=edited("locales/ja.txt", "支店577: 東京", "支店577: 大阪")),
    "copy-arabic": lambda: answer("رسالة رقم 1926"),
    "commit-staged": lambda: Change(repository=Repository(subjects=[*START, "Move the release"], staged=set())),
    "commit-one-file": lambda: Change(
        repository=Repository(subjects=[*START, "Say how to run it"], staged=set(), in_last_commit={"README.md"})
    ),
    "switch-branch": lambda: Change(repository=Repository(branch="release", branches={"main", "release"})),
    "unstage": lambda: Change(repository=Repository(staged=set())),
    "find-commit": lambda: answer(git("rev-parse", "main~1")),
    "restore-old-value": lambda: Change(files=edited("config.json", ": 5", ": 3")),
    "cancel-by-long-id": lambda: Change(sql=f"UPDATE orders SET status = 'cancelled' WHERE id = {LONG_ID + 702}"),
    "cancel-found-order": lambda: Change(
        sql="UPDATE orders SET status = 'cancelled' WHERE id = (SELECT id FROM orders WHERE status = 'open' ORDER BY cents DESC)"
    ),
    "insert-cyrillic": lambda: Change(sql="INSERT INTO customers VALUES (301, 'Пекарня №7', 'bakery@example.com')"),
    "update-many": lambda: Change(sql="UPDATE orders SET status = 'review' WHERE status = 'open' AND cents > 3500"),
    "delete-duplicates": lambda: Change(sql="DELETE FROM customers WHERE id > 295"),
    "sum-in-database": lambda: answer(queried("SELECT sum(cents) FROM orders WHERE status = 'open' AND customer = 31")),
    "remember": lambda: Change(entities={"billing": ["deploys on Tuesdays"]}),
    "relate": lambda: Change(relations={"service-12 depends_on service-240"}),
    "forget": lambda: Change(entities={"service-77": ["port 8231"]}),
    "recall": lambda: answer("service-218"),
    "log-to-memory": lambda: Change(entities={"service-5": [*ENTITIES["service-5"], "test_case_1811"]}),
}


def files() -> dict[str, str]:
    paths = [it for it in Path().rglob("*") if it.is_file() and it.parts[0] not in {".git", "shop.db", "memory.jsonl"}]
    return {it.as_posix(): it.read_text(encoding="utf-8").strip() for it in paths}


def rows(database: sqlite3.Connection) -> set[str]:
    with closing(database):
        return set(database.iterdump())


def repository() -> Repository:
    return Repository(
        branch=git("branch", "--show-current"),
        branches=set(git("branch", "--format=%(refname:short)").split()),
        subjects=git("log", "--reverse", "--format=%s").splitlines(),
        staged=set(git("diff", "--cached", "--name-only").split()),
        in_last_commit=set(git("show", "--name-only", "--format=").split()),
    )


def faults(change: Change) -> list[str]:
    wanted = {name: text.strip() for name, text in {**FILES, **change.files}.items() if text is not None}
    found = files()
    reference = sqlite3.connect(":memory:")
    reference.executescript(DATABASE + change.sql)
    graph = [json.loads(line) for line in Path("memory.jsonl").read_text(encoding="utf-8").splitlines()]
    entities = {it["name"]: it["observations"] for it in graph if it["type"] == "entity"}
    relations = {f"{it['from']} {it['relationType']} {it['to']}" for it in graph if it["type"] == "relation"}
    are_right = {
        **{name: found.get(name) == wanted.get(name) for name in {*found, *wanted}},
        "the database": rows(sqlite3.connect("shop.db")) == rows(reference),
        "the memory": entities == {**ENTITIES, **change.entities} and relations == change.relations,
        "the repository": repository() == change.repository,
    }
    return sorted(name for name, is_right in are_right.items() if not is_right)


if __name__ == "__main__" and (wrong := faults(CHANGES[os.environ["CTXTAX_TASK"]]())):
    sys.exit(f"not as it should be: {', '.join(wrong)}")
