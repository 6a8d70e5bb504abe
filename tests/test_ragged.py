import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.ops import reference
from torch_ragged.ragged import Ragged


def ragged(rows, depth=1):
    if depth == 0:
        return torch.tensor(rows, dtype=torch.int64)
    offsets = torch.tensor(reference.offsets_of(map(len, rows)))
    return Ragged(ragged(reference.flat(rows), depth - 1), offsets)


def pad_levels(rows, widths, side, keep, value):
    """The reference for any depth: the padded rows, and the shape of one."""
    if not widths:
        return rows, []
    width = max(map(len, rows), default=0) if widths[0] is None else widths[0]
    kept = [reference.pad_row(row, min(width, len(row)), keep_last=keep == "last") for row in rows]
    inner, shape = pad_levels(reference.flat(kept), widths[1:], side, keep, value)
    fill, items = np.full(shape, value).tolist(), iter(inner)
    regrouped = [[next(items) for _ in row] for row in kept]
    return reference.pad(regrouped, side, width, value=fill), [width, *shape]


@st.composite
def cases(draw):
    """Rows of one to three list levels, and a max_len for each level."""
    widths = draw(st.lists(st.none() | st.integers(1, 3), min_size=1, max_size=3))
    row = st.integers(2**53, 2**53 + 99)
    for _ in widths:
        row = st.lists(row, max_size=4)
    return draw(st.lists(row, max_size=4)), widths


@given(cases(), st.sampled_from(["left", "right"]), st.sampled_from(["first", "last"]))
def test_every_form_equals_the_reference_at_any_depth(case, side, keep):
    rows, widths = case
    column, options = ragged(rows, len(widths)), {"side": side, "max_len": widths, "keep": keep}
    assert column.tolist() == rows
    assert (len(column), column.lengths.tolist()) == (len(rows), list(map(len, rows)))

    expected, shape = pad_levels(rows, widths, side, keep, -1)
    padded, mask = column.to_padded(value=-1, mask=True, **options)
    assert (padded.tolist(), padded.shape) == (expected, (len(rows), *shape))
    assert torch.equal(mask, padded != -1)
    assert torch.equal(column.to_padded(value=-1, **options), padded)

    sparse = column.to_sparse_coo(**options)
    assert torch.equal(sparse.indices(), mask.nonzero().T)
    assert torch.equal(sparse.to_dense(), padded * mask)


def test_trailing_dimensions_and_gradients_pass_through_lists_of_lists():
    values = torch.arange(6.0).view(3, 2).requires_grad_()
    column = Ragged(Ragged(values, torch.tensor([0, 1, 3])), torch.tensor([0, 2]))
    padded = column.to_padded(max_len=(1, None), keep="last")
    assert padded.tolist() == [[[[2, 3], [4, 5]]]]
    assert torch.equal(column.to_sparse_coo(max_len=(1, None), keep="last").to_dense(), padded)
    padded.sum().backward()
    assert values.grad.tolist() == [[0, 0], [1, 1], [1, 1]]


def test_a_sparse_tensor_stays_with_its_values_whatever_the_default_device():
    column = ragged([[[1, 2], [3]], [[4]]], 2)
    with torch.device("meta"):
        sparse = column.to_sparse_coo()
    assert sparse.is_cpu and torch.equal(sparse.to_dense(), column.to_padded())


def test_a_nested_tensor_shares_the_values():
    column = Ragged(torch.arange(6.0).view(3, 2), torch.tensor([0, 1, 1, 3]))
    nested = column.to_nested()
    assert [row.tolist() for row in nested.unbind()] == column.tolist()
    assert nested.values().data_ptr() == column.values.data_ptr()
    with pytest.raises(TypeError, match="lists of lists"):
        ragged([[[1]]], 2).to_nested()


def test_text_becomes_lists_but_no_tensor():
    column = Ragged(np.array(["a", None, "c"], object), torch.tensor([0, 2, 3]))
    assert column.tolist() == [["a", None], ["c"]]
    for convert in (column.to_padded, column.to_sparse_coo, column.to_nested):
        with pytest.raises(TypeError, match=r"\.hash\(\)"):
            convert()


def test_repr_is_short_and_escapes_text():
    assert repr(ragged([list(range(9)), [], [1], [2], [3]])) == (
        "Ragged([[0, 1, 2, 3, ...], [], [1], [2], ...], rows=5, type=list<int64>)"
    )
    assert repr(ragged([[[1], []]], 2)) == "Ragged([[[1], []]], rows=1, type=list<list<int64>>)"
    one = torch.tensor([0, 1])
    assert repr(Ragged(torch.tensor([[0.1, 2]]), one)) == (
        "Ragged([[[0.1, 2]]], rows=1, type=list<float32[2]>)"
    )
    assert repr(Ragged(np.array(["\x1b[2J"], object), one)) == (
        r"Ragged([['\x1b[2J']], rows=1, type=list<text>)"
    )


def test_offsets_that_do_not_cover_the_values_are_refused_by_every_conversion():
    column = Ragged(torch.arange(9), torch.tensor([0, 1]))
    nested = Ragged(column, torch.tensor([0, 1]))
    for convert in (
        column.tolist, column.to_padded, column.to_sparse_coo, column.to_nested,
        nested.tolist, nested.to_padded, nested.to_sparse_coo,
    ):  # fmt: skip
        with pytest.raises(ValueError, match="end at 1 and there are 9 values"):
            convert()


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="not list"):
        Ragged([1], torch.tensor([0, 1]))
    with pytest.raises(TypeError, match="int64 or int32"):
        Ragged(torch.ones(1), torch.tensor([0.0, 1.0]))
    nested = ragged([[[1, 2, 3]], [[4], [], []]], 2)
    with pytest.raises(ValueError, match="one entry per list level, 2 here"):
        nested.to_padded(max_len=3)
    for max_len in [(2, None), (None, 2)]:
        with pytest.raises(ValueError, match="3 items, more than max_len=2"):
            nested.to_padded(max_len=max_len)
    for max_len in [None, (3, None), (None, 3)]:
        with pytest.raises(ValueError, match="144 bytes, over the limit of 100"):
            nested.to_padded(max_len=max_len, max_bytes=100)
