"""Small made-up tables, and the study of three parties that holds them."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

STUDY = """
[data]
labels = "labels.csv"
target = "price"
id = "id"
learner = "linear"

[[agent]]
name = "bank"
file = "bank.csv"

[[agent]]
name = "shop"
file = "shop.csv"

[[agent]]
name = "town"
file = "town.csv"

[protocol]
alpha = 2
rounds = 4
"""
COLUMNS = {"labels": ["price"], "bank": ["income", "debt"], "shop": ["visits", "colour"], "town": ["area"]}


def houses(rows=200):
    random = np.random.default_rng(0)
    income, debt, visits, area = random.normal(size=(4, rows)).round(3)
    colour = random.choice(["red", "green", "blue"], rows)
    price = 3 * income - debt + 2 * visits + (colour == "red") + area + random.normal(0, 0.1, rows)
    columns = {"income": income, "debt": debt, "visits": visits, "colour": colour, "area": area}
    return pd.DataFrame({"id": [f"{i:03}" for i in range(rows)], **columns, "price": price.round(3)})


def write_parties(folder, change=lambda name, frame: frame, study=STUDY):
    folder.mkdir(exist_ok=True)
    for name, columns in COLUMNS.items():
        change(name, houses()[["id", *columns]]).to_csv(folder / f"{name}.csv", index=False)
    (folder / "study.toml").write_text(study)
    return folder / "study.toml"


def write_study(id=None, **files):
    """The first file has the labels, and each is an agent's."""
    for name, frame in files.items():
        frame.to_csv(f"{name}.csv", index=False)
    agents = "".join(f'[[agent]]\nfile = "{name}.csv"\n' for name in files)
    data = f'[data]\nlabels = "{next(iter(files))}.csv"\ntarget = "price"\n' + (
        f"id = {id!r}\n" if id else ""
    )
    Path("study.toml").write_text(data + agents)


def halves(table, *key):
    return {
        "bank": table[[*key, "income", "debt", "price"]],
        "shop": table[[*key, "visits", "colour", "area"]],
    }


def keyed():
    """Neither column names a row, and nor would the two if they were merely run together."""
    return houses().assign(store=np.arange(200) // 20 + 1, day=np.arange(200) % 20 + 1)


def customers(count=150):
    random = np.random.default_rng(1)
    owners = np.repeat(np.arange(count), random.integers(1, 7, count))
    payments = pd.DataFrame({"id": owners, "amount": random.normal(size=len(owners)).round(2)})
    payments["kind"] = random.choice(["food", "bets"], len(owners))
    each = payments.assign(bets=payments["kind"] == "bets").groupby("id")
    bank = pd.DataFrame({"id": range(count), "age": random.normal(size=count).round(2)})
    bank["price"] = bank["age"] + each.size() + 2 * each["amount"].mean() + 3 * each["bets"].mean()
    return bank, payments.sample(frac=1, random_state=0)


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def predictions(path):
    return [float(row["prediction"]) for row in rows_of(path)]
