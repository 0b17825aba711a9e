"""The small project that every task starts from. Run it to make one in the working folder."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

LONG_ID = 9_007_199_254_740_993


def lines(all_lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in all_lines)


def page(number: int) -> str:
    first = 80 * number
    items = [{"id": it, "cents": it * 37 % 900} for it in range(first, first + 80)]
    following = f"page-{number * 3 % 7}.json" if number != 5 else None
    return json.dumps({"items": items, "next": following}, indent=1)


def rule(tier: int) -> str:
    return f"def price_rule_{tier}(order):\n    if order.total < 100:\n        return 0\n    return {tier}\n\n"


def request(number: int) -> str:
    status = 500 if number % 47 == 0 else 200
    return f"{number},/api/{'cart' if number % 3 else 'pay'},{status},{number * 37 % 4001}"


FILES = {
    ".gitignore": "shop.db\nmemory.jsonl\n",
    "README.md": "# Shop\n\nRun it with make.\n",
    "todo.md": "- pay rent\n- water the plants\n",
    "notes/plan.md": "Ship in May.\n",
    "reports/march.txt": "March was quiet.\n",
    "config.json": f'{{\n  "account": {LONG_ID},\n  "retries": 5,\n  "tax_rate": 0.20\n}}\n',
    "src/limits.py": lines([f"LIMIT_{it} = {it * 7}" for it in range(1, 3001)]),
    "src/pricing.py": lines([rule(tier) for tier in range(1, 201)]),
    "src/accounts.py": "def fetch_user(key):\n    return USERS[key]\n",
    "src/api.py": "from accounts import fetch_user\n\nshow = lambda key: str(fetch_user(key))\n",
    "logs/test.log": lines([f"test_case_{it} {'FAILED' if it == 1811 else 'PASSED'}" for it in range(1, 3001)]),
    "data/requests.csv": lines(["id,route,status,ms", *(request(it) for it in range(1, 4001))]),
    "data/payments.json": "[" + ",".join(f'{{"id":{LONG_ID + 2 * it},"payer":"payer-{it}"}}' for it in range(900)) + "]",
    "locales/ja.txt": lines([f"支店{it}: {'東京' if it % 2 else '京都'}" for it in range(1, 801)]),
    "locales/ar.txt": lines([f"{it}: رسالة رقم {it * 3}" for it in range(1, 801)]),
    **{f"data/pages/page-{number}.json": page(number) for number in range(1, 7)},
}

DATABASE = f"""
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, email TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, status TEXT, cents INTEGER);
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 300)
INSERT INTO customers SELECT n, 'Customer ' || n, 'c' || (n % 295) || '@example.com' FROM numbers;
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1500)
INSERT INTO orders SELECT {LONG_ID} + n, 1 + n % 250, iif(n % 3, 'paid', 'open'), n * 13 % 4001 FROM numbers;
"""

ENTITIES = {f"service-{it}": [f"port {8000 + it * 3}", f"owned by team-{it % 9}"] for it in range(1, 301)}


@dataclass
class Commit:
    subject: str
    files: dict[str, str]


HISTORY = [
    Commit(
        "Start the shop",
        {**FILES, "README.md": "# Shop\n", "notes/plan.md": "", "config.json": FILES["config.json"].replace(": 5", ": 3")},
    ),
    Commit("Retry payments more often", {"config.json": FILES["config.json"]}),
    Commit("Plan the release", {"notes/plan.md": "Ship in April.\n"}),
]


def git(*arguments: str) -> str:
    without_settings = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    return subprocess.check_output(["git", *arguments], env=without_settings, text=True).strip()


def write(files: dict[str, str]) -> None:
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def make() -> None:
    git("init", "--quiet", "--initial-branch", "main")
    git("config", "user.name", "Developer")
    git("config", "user.email", "developer@example.com")
    for commit in HISTORY:
        write(commit.files)
        git("add", "--all")
        git("commit", "--quiet", "--message", commit.subject)
    # One change is staged, and one is not.
    write(FILES)
    git("add", "notes/plan.md")
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript(DATABASE)
    entities = [{"type": "entity", "name": name, "entityType": "service", "observations": facts} for name, facts in ENTITIES.items()]
    write({"memory.jsonl": lines([json.dumps(entity) for entity in entities])})


if __name__ == "__main__":
    make()
