"""Which keys a query of flash attention sees, from the sequences' lengths and the sparse mode."""

from typing import NamedTuple

from nputwin.dialects.ascend.common import INDICES, require_shape
from nputwin.dialects.ascend.quant.parameters import CUMULATIVE, RowGroups, row_groups
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_dtype
from nputwin.lang.tensor import Tensor, as_tensor, cast
from nputwin.library.attention import shifted


class Visible(NamedTuple):
    """Which keys each query sees. No part has both a query's axis and a key's, so all are small."""

    first: Tensor | None = None
    last: Tensor | None = None
    hidden: tuple[Tensor, ...] = ()
    """Each is true for the queries, or the keys, that take no part."""


def checked_lengths(name: str, lengths: Tensor, batch: Dim, extent: Dim) -> Tensor:
    """One length for all batches, or one each, as `[B or 1, 1, 1, 1]`. Entries past the batch are not read."""
    require_dtype(INDICES, **{name: lengths})
    fits = lengths.rank == 1 and (may_be_at_most(batch, lengths.size) or may_equal(lengths.size, 1))
    require(fits, f"{name} must have one entry, or one for each batch", **{name: lengths}, B=batch)
    used = cast(fn.narrow(lengths, 0, 0, batch) if may_be_at_most(batch, lengths.size) else lengths, dtypes.int64)
    used = fn.checked(used, (used >= 0) & (used <= extent), f"{name} must be from 0 to the sequence's extent")
    return used[:, None, None, None]


def in_packed(ends: Tensor | None, key_ends: Tensor | None, queries: Dim, keys: Dim) -> tuple[Visible, Tensor, Tensor]:
    """For sequences laid end to end: each query's own keys, and its diagonals from their start and from their end."""

    def sequences(name: str, ends: Tensor | None, extent: Dim) -> RowGroups:
        require(ends is not None, f"the layout TND needs {name}", input_layout="TND")
        assert ends is not None
        return row_groups(ends, (extent,), CUMULATIVE, name, whole=True)

    rows, columns = sequences("actual_seq_lengths", ends, queries), sequences("actual_seq_lengths_kv", key_ends, keys)
    require_shape(rows.ends.shape, "an end for each sequence", actual_seq_lengths_kv=key_ends)
    row_start, row_end, start, end = (
        fn.gather(bound, rows.runs) for each in (rows, columns) for bound in (each.ends - each.counts, each.ends)
    )
    place = fn.arange(queries)[:, None]
    return Visible(start, end - 1), place - row_start + start, place - row_end + end


def in_pages(ends: Tensor, lengths: Tensor, queries: Dim, extent: Dim) -> tuple[Visible, Tensor, Tensor]:
    """The same where each sequence's keys start a multiple of `extent` on, and `lengths` has one entry for each."""
    rows = row_groups(ends, (queries,), CUMULATIVE, "actual_seq_lengths")
    row_start, row_end, length = (fn.gather(x, rows.runs) for x in (rows.ends - rows.counts, rows.ends, lengths))
    place, start = fn.arange(queries)[:, None], rows.runs * extent
    last = fn.where(rows.covered, start + length - 1, -1)
    return Visible(start, last), place - row_start + start, place - row_end + start + length


def in_padded(
    lengths: Tensor | None, key_lengths: Tensor | None, batch: Dim, queries: Dim, keys: Dim
) -> tuple[Visible, Tensor, Tensor]:
    """The same for a batch, whose sequences may end before their axes do."""
    hidden, ends, place = [], [], fn.arange(queries)[:, None]
    axes = (
        ("actual_seq_lengths", lengths, queries, place),
        ("actual_seq_lengths_kv", key_lengths, keys, fn.arange(keys)),
    )
    for name, given, extent, places in axes:
        ends.append(as_tensor(extent, dtypes.int64) if given is None else checked_lengths(name, given, batch, extent))
        if given is not None:
            hidden.append(places >= ends[-1])
    return Visible(hidden=tuple(hidden)), place, place + (ends[1] - ends[0])


def in_band(visible: Visible, diagonal: Tensor, before: int | None, after: int) -> Visible:
    last = shifted(diagonal, after)
    visible = visible._replace(last=last if visible.last is None else fn.minimum(last, visible.last))
    if before is None:
        return visible
    first = shifted(diagonal, -before)
    return visible._replace(first=first if visible.first is None else fn.maximum(first, visible.first))


def outside_cache(extent: Dim, lengths: Tensor, padding: Tensor | None) -> Tensor:
    place = fn.arange(extent)
    if padding is None:
        return place >= lengths
    require_dtype(INDICES, kv_padding_size=padding)
    require(may_equal(padding.size, 1), "kv_padding_size must have one element", kv_padding_size=padding)
    end = extent - fn.maximum(cast(padding, dtypes.int64).reshape(), 0)
    return (place >= end) | (place < end - lengths) | (end < lengths)
