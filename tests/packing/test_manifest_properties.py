"""Whatever a table holds, every row is packed unchanged, or the job is refused."""

import csv
import io
import json
import random

import pytest

from tests.packing.files import samples, tree
from wdsload import WdsloadError, pack

FILES = ["a.jpg", "#b.jpg", "c, d.heic", "e.xyz"]
PIECES = [
    "a dog",
    '"',
    '"Dusk"',
    "#",
    ",",
    ";",
    "|",
    "'",
    "\\",
    "é",
    "猫",
    "NA",
    "007",
    "3.10",
    " ",
]
NUMBERS = ["1", "-20", "0.5", "1e-120", "inf", "12.25", "123456789012"]
ODD_NUMBERS = ["?", "007", "1,200", "3.10", "1 000", "#N/A!", "9007199254740993"]
SEEDS = range(30)


def random_rows(rng, pieces, odd):
    columns = ["id", "caption", *rng.sample(["note", "image", "score"], rng.randint(0, 3))]
    rng.shuffle(columns)

    def text():
        return "".join(rng.choices(pieces, k=rng.randint(1, 4))).strip() or "x"

    rows = []
    for n in range(rng.randint(1, 12)):
        row = {"id": f"{n:03}", "caption": text(), "note": "n" + text(), "image": rng.choice(FILES)}
        row["score"] = rng.choice(ODD_NUMBERS if rng.random() < odd else NUMBERS)
        rows.append({name: row[name] for name in columns})
    return rows


def saved(rows, form, rng):
    """As a program would save the rows. "by hand" joins the cells, whatever they hold."""
    text = io.StringIO()
    if form == "jsonl":
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    elif form.endswith("by hand"):
        text.writelines(form[0].join(cells) + "\n" for cells in [rows[0], *map(dict.values, rows)])
    else:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        writer = csv.DictWriter(text, rows[0], delimiter=form, quoting=quoting, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    data = text.getvalue().replace("\n", rng.choice(["\n", "\r\n"]))
    return data.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])), data.count("\n")


def as_packed(out, rows):
    """The rows again. A number counts as its cell if it has exactly that value."""
    found = []
    for row, (key, sample) in zip(rows, samples(out).items(), strict=True):
        cells = {"id": key, "caption": sample.pop("txt").decode()}
        cells |= json.loads(sample.pop("json", "{}"))
        cells |= zip(["image"], map(bytes.decode, sample.values()), strict=False)
        score = row.get("score", "")
        if isinstance(cells.get("score"), int | float):
            exact = int(score) if score.isdigit() else float(score.replace(",", "."))
            cells["score"] = score if cells["score"] == exact and score != "007" else cells["score"]
        found.append(cells)
    return found


@pytest.mark.parametrize("form", [",", ";", "\t", "|", "jsonl", ", by hand", "\t by hand"])
def test_every_row_is_packed_unchanged_or_the_job_is_refused(src, tmp_path, form):
    tree(src, {name: name for name in FILES})
    name, packed = "m.jsonl" if form == "jsonl" else "m.csv", 0
    for seed in SEEDS:
        rng = random.Random(f"{form}{seed}")
        by_hand = form.endswith("by hand")
        # A cell that starts with a quote, written bare, can be byte for byte a quoted cell.
        pieces = [*rng.sample(PIECES[3:], 5), '12"'] if by_hand else [*PIECES, "\n", "\t"]
        rows = random_rows(rng, pieces, odd=0.1)
        data, lines = saved(rows, form, rng)
        out = tmp_path / str(seed)
        try:
            summary = pack(tree(src, {name: data}) / name, out, shuffle=False, jobs=1)
        except WdsloadError as error:
            assert not out.exists()
            assert by_hand or "--type" in str(error), seed
            continue
        packed += 1
        assert summary.inputs.total() == lines and not summary.notes, seed
        assert as_packed(out, rows) == rows, seed
    assert packed > len(SEEDS) // (6 if by_hand else 2)
