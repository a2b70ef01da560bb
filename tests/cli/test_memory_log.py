"""A memory log after it has been through a spreadsheet."""

import json

import pytest

from harness import galop, galop_refuses

ROWS = [
    ["action", "pointer", "bytes", "stream"],
    ["allocate", "0x10", "3000000", "0x0"],
    ["allocate", "0x20", "1024", "0xa"],
    ["free", "0x10", "3000000", "0xa"],
    ["allocate", "0x10", "512", "0x0"],
]


def table(separator=",", end="\n", field="{}", row="{}", sizes=None):
    rows = [[field.format((sizes or {}).get(x, x)) for x in fields] for fields in ROWS]
    return "".join(row.format(separator.join(fields)) + end for fields in rows)


def sizes(large, small):
    return {"3000000": large, "1024": small}


SAVED = {
    "clean": table(),
    "excel": "\ufeff" + table(end="\r\n"),
    "old mac": table(end="\r"),
    "no last line end": table().rstrip(),
    "semicolons": table(";"),
    "separator line": "sep=|\r\n" + table("|"),
    "quoted": table(field='"{}"'),
    "padded": table(field=" {} "),
    "unicode text": table("\t", "\r\n").encode("utf-16"),
    "big-endian": ("\ufeff" + table()).encode("utf-16-be"),
    "empty cells": ",,,,,\n" + table(row="{},,") + ",,,,,\n",
    "more columns": table(row='1,{},"a, ""long""\n' + "note" * 99 + '"' + "," * 99),
    "moved columns": "".join(",".join(reversed(row)) + "\n" for row in ROWS),
    "capitals": table().replace("action", "Action").replace("free", "Free"),
    "thousands": table(field='"{}"', sizes=sizes("3,000,000", "1,024") | {"512": "1,000"}),
    "decimals": table(field='"{}"', sizes=sizes("3,000,000.00", "1024.000")),
    "german": table(";", sizes=sizes("3.000.000,00", "1.024")),
    "french": table(";", sizes=sizes("3\u202f000\u202f000", "1\u00a0024,0")),
    "latin-1": table(";", sizes=sizes("3\u00a0000\u00a0000", "1024")).encode("latin-1"),
}
REFUSED = {
    "not a memory log: its header has no column 'action'": "what\n",
    "more than one column 'bytes'": table(row="{},bytes"),
    "is empty": table().splitlines()[0],
    "workbook": b"PK\x03\x04\x14\x00\x00\x00",
    "not text": table().encode("utf-16-le"),
    "cut or damaged": table().encode("utf-16")[:-1],
    "line 2 has 3.00E+06 under 'bytes', which a": table(sizes=sizes("3.00E+06", "1")),
    "line 3 has 1,4E+14 under 'pointer', which a": table(";").replace("0x20", "1,4E+14"),
    "line 2 has a size that may have thousands or": table(";", sizes=sizes("3.000", "1")),
    "line 3 has a size that may have thousands or": table(";", sizes=sizes("3", "1,000")),
    "line 2 has a size that is not a positive": table(sizes=sizes("ten", "1")),
    "line 3 has a size that is not a positive": table(sizes=sizes("3", "1.5")),
    "line 5 has nothing under 'stream'": table()[:-5],
    "line 4 has an action that": table().replace("free", "drop"),
    "line 4 frees what is not live": table(end="\r\n").replace("free,0x10", "free,0x30"),
    "line 3 allocates what is live": table().replace("0x20", "0x10"),
}


def replay(folder, contents):
    path = folder / "log.csv"
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return ["bench", "alloc", "--json", "--replay", path]


@pytest.mark.parametrize("way", SAVED)
def test_it_reads_as_the_clean_one(tmp_path, way):
    (row,) = json.loads(galop(*replay(tmp_path, SAVED[way])).stdout)
    assert (row["peak_live_bytes"], row["peak_reserved_bytes"]) == (3001024, 6 << 20)


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_lost_or_unclear_is_named(tmp_path, cause):
    galop_refuses(replay(tmp_path, REFUSED[cause]), "log.csv", cause)
