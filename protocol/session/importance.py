"""Which of an agent's own columns its answers depend on. Nothing is sent to find out.

The agent goes through the spot check's exchange again in private, with the frames that it got then, and one
column at a time shuffled among the rows. That serves any model, whatever its exchange.
"""

import contextlib

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.model import Rows
from colonnade.protocol.session.judging import Examinee, spot_rows
from colonnade.protocol.session.prediction import HAS, answer
from colonnade.protocol.session.privacy.keys import PUBLIC_KEY
from colonnade.protocol.session.streams import generator


def importances(examinee: Examinee) -> list[float] | None:
    """Each column's share of the squared change in the answers. None if the exchange cannot be repeated."""
    rows = examinee.train.take(spot_rows(examinee.job, len(examinee.train)))
    order = generator(examinee.job.seed, "importance").permutation(len(rows))
    usual, changes, start = _answers(examinee, rows), [], 0
    for column in examinee.part.encoder.columns:
        values, block = rows.coded.values.copy(), slice(start, start + len(column.widths))
        values[:, block], start = values[order, block], block.stop
        other = _answers(examinee, Rows(Coded(values, rows.coded.widths), rows.present))
        if usual is None or other is None or other.shape != usual.shape:
            return None
        changes.append(np.square(other - usual).sum())
    return (np.array(changes) / (sum(changes) or 1)).round(4).tolist()


def _answers(examinee: Examinee, rows: Rows) -> np.ndarray | None:
    link, sent = examinee.link.echo(), [np.zeros(0)]
    link.tap = lambda _, kind, values, __: (
        sent.append(values.ravel()) if kind not in (HAS, PUBLIC_KEY) else None
    )
    exchange = answer(link, examinee.part, rows)
    # Where the frames that an agent gets depend on what it said, the old ones may no longer fit.
    with contextlib.closing(exchange), contextlib.suppress(Exception):
        try:
            for frame in (None, *examinee.heard):
                exchange.send(frame)
        except StopIteration:
            return np.concatenate(sent, dtype=float)
    return None
