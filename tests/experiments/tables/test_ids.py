"""IDs order and match as their text does, however they are held."""

import numpy as np
import pandas as pd
import pytest

from colonnade.errors import InputError
from colonnade.experiments.tables import ids
from colonnade.experiments.tables.table import Table

KINDS = {
    "integers": [10, 9, 0, 7, 2**62],
    "digits": ["10", "9", "0", "7", "100"],
    "negative": [10, -9, 0, 7, -10],
    "padded": ["007", "7", "10", "9", "+7"],
    "long": ["9" * 30, "7", "10", "9", "0"],
    "words": ["é", "ab", "z", "7", "Z"],
}


def read(cells):
    return Table.from_frame(pd.DataFrame({"id": cells}), "t").identifiers("id")


@pytest.mark.parametrize("kind", KINDS)
def test_order_and_matching(kind, monkeypatch):
    monkeypatch.setattr(ids, "BATCH", 2)
    own, text = read(KINDS[kind]), list(map(str, KINDS[kind]))
    assert own[own.order].tolist() == sorted(text, key=lambda id: (len(id), id))
    for other in KINDS.values():
        expected = [text.index(id) if id in text else -1 for id in map(str, other)]
        assert own.places_of(read(other)).tolist() == expected
    for repeated in np.array(KINDS[kind], object):
        with pytest.raises(InputError, match="1 repeated ID"):
            read([*KINDS[kind], repeated])
