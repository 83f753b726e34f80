import numpy as np
import pytest

from colonnade import Coded
from colonnade.protocol.frugal.cells import ColumnTree, OutputTree, merged

X = np.random.default_rng(0).uniform(size=(400, 3))
TARGET = np.column_stack([np.sin(6 * X[:, 0]) + X[:, 1], X[:, 0] * X[:, 1]])


@pytest.mark.parametrize("count", [2, 5, 11])
def test_merging_cells_gives_the_tree_that_was_grown_smaller(count):
    for grow in (
        lambda count: ColumnTree.grow(Coded.of(X), TARGET, count),
        lambda c: OutputTree.grow(TARGET, c),
    ):
        tree, cells = grow(20)
        np.testing.assert_array_equal(merged(tree.births, count)[cells], grow(count)[1])


def test_a_row_falls_in_the_same_cell_alone_in_a_batch_and_as_it_was_grown():
    tree, cells = ColumnTree.grow(Coded.of(X), TARGET, 20)
    np.testing.assert_array_equal(tree.cells(X), cells)
    assert [tree.cells(row[None])[0] for row in X] == cells.tolist()


def test_a_column_that_the_outputs_ignore_is_never_cut():
    assert set(ColumnTree.grow(Coded.of(X), TARGET, 12)[0].columns) == {0, 1}


def test_categories_are_grouped_by_their_outputs_and_an_unseen_one_has_a_cell():
    categories = np.arange(400)[:, None] % 4.0
    tree, _ = ColumnTree.grow(Coded(categories, (4,)), categories % 2, 8)
    even, odd, two, three, *unseen = tree.cells(np.array([[0.0], [1], [2], [3], [-1], [9]]))
    assert even == two != odd == three
    assert unseen[0] == unseen[1]


@pytest.mark.parametrize("coded", [Coded.of(np.ones((400, 2))), Coded.of(np.empty((400, 0)))])
def test_columns_that_tell_no_rows_apart_give_one_cell(coded):
    tree, cells = ColumnTree.grow(coded, TARGET, 8)
    assert not cells.any()
    assert not tree.cells(coded.values).any()
