import numpy as np
import pytest

from colonnade.protocol.frugal.cells import ColumnTree, as_numbers, boxes_of, category_places, grow, means

X = np.random.default_rng(0).uniform(size=(400, 3))
TARGET = np.column_stack([np.sin(6 * X[:, 0]) + X[:, 1], X[:, 0] * X[:, 1]])


def tree_of(values, target, leaves, places=()):
    cuts, children = grow(as_numbers(values, places), target, leaves)
    columns, thresholds = (
        np.array([cut.column for cut in cuts], int),
        np.array([cut.threshold for cut in cuts]),
    )
    return ColumnTree(list(places), columns, thresholds, children), cuts


@pytest.mark.parametrize("count", [2, 5, 11])
def test_a_smaller_tree_has_the_first_cuts_of_a_larger(count):
    small, large = (tree_of(X, TARGET, leaves)[0].cells(X) for leaves in (count, 20))
    assert len(set(small)) == count and len(set(zip(small, large, strict=True))) == 20


def test_a_row_falls_in_the_same_cell_alone_in_a_batch_and_as_it_was_grown():
    tree, cuts = tree_of(X, TARGET, 20)
    cells = tree.cells(X)
    for cut, children in zip(cuts, tree.children, strict=True):
        assert all(
            set(cells[rows]) == {-1 - child}
            for rows, child in zip(cut.sides, children, strict=True)
            if child < 0
        )
    assert [tree.cells(row[None])[0] for row in X] == cells.tolist()


def test_a_column_that_the_target_ignores_is_never_cut():
    assert set(tree_of(X, TARGET, 12)[0].columns) == {0, 1}


def test_a_shape_tells_where_each_cell_lies_but_no_column_or_value():
    tree, stretched = tree_of(X, TARGET, 20)[0], np.exp(5 * X[:, ::-1])
    columns, ranks = tree.shape(X, 256)
    np.testing.assert_allclose(boxes_of(columns, ranks, 256), means(tree.cells(X), X[:, :2]), atol=0.12)
    other = tree_of(stretched, TARGET, 20)[0].shape(stretched, 256)
    np.testing.assert_array_equal(other[0], columns)
    np.testing.assert_allclose(other[1], ranks, atol=3)


def test_categories_are_grouped_by_their_outputs_and_an_unseen_one_has_a_cell():
    categories = np.arange(400)[:, None] % 4.0
    tree, _ = tree_of(
        categories, categories % 2, 8, [category_places(categories[:, 0], categories[:, 0] % 2)]
    )
    even, odd, two, three, *unseen = tree.cells(np.array([[0.0], [1], [2], [3], [-1], [9]]))
    assert even == two != odd == three
    assert unseen[0] == unseen[1]


@pytest.mark.parametrize("values", [np.ones((400, 2)), np.empty((400, 0))])
def test_columns_that_tell_no_rows_apart_give_one_cell(values):
    tree, _ = tree_of(values, TARGET, 8)
    assert not tree.cells(values).any()
    assert boxes_of(*tree.shape(values, 16), 16).shape == (1, 0)
