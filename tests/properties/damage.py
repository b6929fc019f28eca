"""Seeded damage to real logs, databases and exports. Each function returns what it did, for the failure's message."""

import re
import sqlite3
from contextlib import closing, suppress

NUMBERS = (0, 1, 2, 17, -1, 100_000, 2**31 - 1, 2**32, 2**63 - 1, -(2**63))
WORDS = (b"", b"nan", b"1e999", b"9" * 30, b"f16", b"mmf", b"grouped", b"graph", b"{0}", b"\xff\0", b"\xd9\xa3")
CAPTURES = ("mixed-types", "f16-layer", "graph-level-trace", "graph-churn", "graphs-disabled", "upstream-q4km")


def stretch(chance, length):
    start = chance.randrange(length + 1)
    return slice(start, start + chance.choice((1, 3, 30, length // 3)))


def rearrange(chance, lines, kinds=("drop", "repeat", "shuffle", "keep", "thin")):
    part, kind = stretch(chance, len(lines)), chance.choice(kinds)
    if kind == "keep":
        lines[:] = lines[part]
    elif kind == "thin":
        lines[:] = [line for line in lines if chance.random() > 0.05]
    else:
        shuffled = chance.sample(lines[part], len(lines[part]))
        lines[part] = {"drop": [], "repeat": lines[part] * 2, "shuffle": shuffled}[kind]
    return kind, part


def scramble(chance, content):
    """Keeps the length."""
    part, kind = stretch(chance, len(content)), chance.choice(("zeros", "noise", "flips"))
    if kind == "flips":
        for position in chance.choices(range(len(content)), k=chance.choice((1, 10, 100))) if content else ():
            content[position] ^= 1 << chance.randrange(8)
    else:
        content[part] = bytes(len(content[part])) if kind == "zeros" else chance.randbytes(len(content[part]))
    return kind, part


def text(chance, content):
    kind = chance.choice(("lines", "bytes", "cut", "values", "one key", "one key"))
    odd = [*WORDS, *(b"%d" % number for number in NUMBERS * 2)]
    if kind == "lines":
        lines = content.splitlines(keepends=True)
        done = rearrange(chance, lines)
        content[:] = b"".join(lines)
    elif kind == "bytes":
        done = scramble(chance, content)
    elif kind == "cut":
        del content[(done := chance.randrange(len(content) + 1)) :]
    elif kind == "values":
        done = chance.choice((0.002, 0.05))
        content[:] = re.sub(rb"\b[\d.]+\b", lambda m: chance.choice(odd) if chance.random() < done else m[0], content)
    else:
        keys = sorted(set(re.findall(rb'\b\w{1,30}(?: *= *|": )', bytes(content)))) or [b"="]
        key, value = done = chance.choice(keys), chance.choice(odd)
        content[:] = re.sub(re.escape(key) + rb"[\w.]+", lambda _: key + value, content)
    return kind, done


def rows(chance, path):
    """Damage that leaves a sound SQLite file, as a tool or a failing profiler would."""
    with closing(sqlite3.connect(path)) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        read = [name for name in names if re.match("CUPTI|NVTX|StringIds|TARGET_INFO_GPU|META_DATA_CAP|ProcessS", name)]
        table = chance.choice(read + [name for name in read if name.endswith(("KERNEL", "RUNTIME"))] * 4)
        database.executescript(  # without its constraints
            f"CREATE TABLE loose AS SELECT * FROM {table}; DROP TABLE {table}; ALTER TABLE loose RENAME TO {table}"
        )
        column = chance.choice([row[1] for row in database.execute(f"PRAGMA table_info({table})")])
        where = f"WHERE rowid % {chance.choice((1, 2, 7, 500))} = 0"
        value = chance.choice((*NUMBERS, "NULL", "NULL", "'text'", "x'ff'", 0.5, "rowid"))
        statement = chance.choice(
            [f'UPDATE {table} SET "{column}" = {value} {where}'] * 6
            + [f"DELETE FROM {table} {where}", f"INSERT INTO {table} SELECT * FROM {table} {where}"]
            + [f"DROP TABLE {table}", f'ALTER TABLE {table} DROP COLUMN "{column}"']
        )
        with suppress(sqlite3.OperationalError):  # a table's last column cannot be dropped
            database.executescript(statement)
    return statement


def file(chance, path, damage=scramble):
    content = bytearray(path.read_bytes())
    done = damage(chance, content)
    path.write_bytes(content)
    return path.name, done
