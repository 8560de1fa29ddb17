"""The graph6 and sparse6 notations. Lines of one shape are decoded together, as one matrix."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.arrays import Array, compressed_rows, ranges, run_starts, runs
from gnncheck.reference.graphs.palette import groups_of, number_rows
from gnncheck.reference.limits import MAX_MEMORY, require_bytes
from gnncheck.reference.placeholders import refuse_placeholder

#: A few bytes of gzip can promise any amount of text.
MAX_BYTES = 500_000_000

_FIRST, _LAST = ord("?"), ord("~")
_SIX_BITS = np.unpackbits(np.arange(64, dtype=np.uint8)[:, None], axis=1)[:, 2:].copy()
_SET_BITS = _SIX_BITS.sum(axis=1, dtype=np.uint8)
_LONGEST_SIZE = 8
_CHECKED_AT_ONCE, _DECODED_AT_ONCE = 2**18, 2**14
#: Memory for a graph that stays text, for a decoded one, and for the work on one line, as measured.
_BYTES_A_LINE = 48
_BYTES_A_GRAPH, _BYTES_A_NODE, _BYTES_AN_EDGE = 128, 8, 8
_WORK_A_CHARACTER, _WORK_A_NODE, _WORK_AN_EDGE = 20, 32, 136
_HEADER = re.compile(rb">>(graph6|sparse6)<<")
_BOM = b"\xef\xbb\xbf"


class Lines(NamedTuple):
    """Validated graphs that are still encoded as text. The other arrays have one row per graph.

    Attributes:
        sizes: how many nodes it has.
        bodies, lengths: where in the text its edges start, and how many characters they take.
        most_edges: its edges in graph6, and in sparse6 as many as would fit.
        sparse: whether it is in sparse6.
    """

    text: Array
    sizes: Array
    bodies: Array
    lengths: Array
    most_edges: Array
    sparse: Array

    def take(self, which: Array) -> "Lines":
        """The graphs at these positions, with only their own text."""
        lengths = self.lengths[which].astype(np.int64)
        text, bodies = self.text[ranges(self.bodies[which], lengths)], run_starts(lengths)[:-1]
        return Lines(
            text, self.sizes[which], bodies, lengths, self.most_edges[which], self.sparse[which]
        )

    def decoded_bytes(self) -> float:
        nodes, edges = self.sizes.sum(dtype=float), self.most_edges.sum(dtype=float)
        needed = _BYTES_A_GRAPH * len(self.sizes) + _BYTES_A_NODE * nodes + _BYTES_AN_EDGE * edges
        return float(needed)


class Decoded(NamedTuple):
    """Some graphs as one in compressed sparse rows: the arguments of ``Collection``."""

    sizes: Array
    row_starts: Array
    sources: Array


def decode(text: str | bytes) -> tuple[int, Array]:
    """The number of nodes of one graph in graph6 or sparse6, and its edges as ``[E, 2]``."""
    (num_nodes,), row_starts, sources = decode_all([text])
    targets = np.repeat(np.arange(num_nodes), np.diff(row_starts))
    return int(num_nodes), np.array([targets, sources]).T[targets <= sources]


def decode_all(texts: Sequence[str | bytes]) -> Decoded:
    """Graphs in graph6 or sparse6, one in each text."""
    lines = [_plain(text.encode() if isinstance(text, str) else text).strip() for text in texts]
    for text, line in zip(texts, lines, strict=True):
        if not line or b"\n" in line:
            raise InputError(f"expected one graph in graph6, got {text[:60]!r}")
    found = _checked(b"\n".join(lines), 0, lambda line: repr(texts[line - 1][:60]), MAX_MEMORY)
    return decode_lines(found, MAX_MEMORY)


def encode(adjacency: Array, directed: bool) -> str:
    """The structure of a simple undirected graph, in graph6."""
    n = len(adjacency)
    if directed or adjacency.trace() or (adjacency > 1).any():
        raise InputError("graph6 holds simple undirected graphs only")
    size = [n] if n < 63 else [63, n >> 12, n >> 6 & 63, n & 63]
    bits = adjacency[np.tri(n, k=-1, dtype=bool)].astype(np.uint8)
    sixes = np.packbits(np.pad(bits, (0, -len(bits) % 6)).reshape(-1, 6), axis=1) >> 2
    return bytes((np.append(size, sixes) + _FIRST).astype(np.uint8)).decode()


def read_lines(path: str | PathLike[str], max_memory: float) -> Lines:
    """The graphs in a file, one a line. It may be gzipped."""
    data = _read(path).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    count = data.count(b"\n")
    needed = 2 * len(data) + count * _BYTES_A_LINE
    require_bytes(f"{path}, line {max(count, 1)}: so many lines", needed, max_memory)
    # Filled in place: thousands of small parts would stay in the heap after they were joined.
    columns: list[Array] = [np.zeros(count + 1, bool) for _ in Lines._fields[1:]]
    text, graphs, lines_before = bytearray(), 0, 0
    for block in map(_plain, _blocks(data)):
        found = _checked(block, lines_before, lambda line: f"{path}, line {line}", max_memory)
        for k, values in enumerate(found._replace(bodies=len(text) + found.bodies)[1:]):
            columns[k] = _widened(columns[k], values)
            columns[k][graphs : graphs + len(values)] = values
        text += block
        graphs, lines_before = graphs + len(found.sizes), lines_before + block.count(b"\n")
    return Lines(np.frombuffer(text, np.uint8), *(column[:graphs] for column in columns))


def _read(path: str | PathLike[str]) -> bytes:
    with Path(path).open("rb") as file:
        zipped = file.peek(2).startswith(b"\x1f\x8b")
        try:
            read = (gzip.GzipFile(fileobj=file) if zipped else file).read
            # Stop just past the limit, however much a small zipped file would unpack to.
            megabytes = iter(lambda: read(10**6), b"")
            data = b"".join(islice(megabytes, MAX_BYTES // 10**6 + 1))
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB: split it")
    refuse_placeholder(path, data)
    if b"\0" in data[:64]:
        raise InputError(f"{path} is binary or UTF-16: save graph6 as plain ASCII or UTF-8 text")
    return data


def _blocks(data: bytes) -> Iterator[bytes]:
    """Whole lines at a time, since checking takes many times their memory. There is always one."""
    start = 0
    while (end := data.find(b"\n", start + _CHECKED_AT_ONCE)) >= 0:
        yield data[start : end + 1]
        start = end + 1
    yield data[start:]


def _widened(column: Array, values: Array) -> Array:
    """The column, in the narrowest type that holds these values too."""
    needed = np.min_scalar_type(values.max(initial=0))
    return column.astype(np.promote_types(column.dtype, needed), copy=False)


def _plain(data: bytes) -> bytes:
    """Without byte order marks, headers or padding, and with one kind of line end."""
    data = data.replace(_BOM, b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = _HEADER.sub(b"", data) if b">" in data else data
    if b" " in data or b"\t" in data:
        data = b"\n".join(line.strip() for line in data.split(b"\n"))
    return data


def _checked(
    data: bytes, lines_before: int, place: Callable[[int], str], max_memory: float
) -> Lines:
    """Find the lines that are not empty, and refuse any that is damaged or too large to read.

    Each character holds six bits. A line has its number of nodes, and then a *body* with its edges.
    """
    text = np.frombuffer(data + b"\n" * (_LONGEST_SIZE + 1), np.uint8)
    ends = np.flatnonzero(text == ord("\n"))
    starts = np.append(0, ends[:-1] + 1)
    lines = np.flatnonzero(ends > starts)
    starts, ends = starts[lines], ends[lines]

    def refuse(wrong: Array, problem: Callable[[int], str]) -> None:
        if wrong.any():
            first = int(wrong.argmax())
            raise InputError(f"{place(lines_before + lines[first] + 1)}: {problem(first)}")

    sparse = text[starts] == ord(":")
    # The subtraction wraps round, so one comparison finds characters that are too low or too high.
    out_of_range = text - np.uint8(_FIRST) > _LAST - _FIRST
    stray = out_of_range & (text != ord("\n"))
    stray[starts[sparse]] = False
    if stray.any():
        character = data[stray.argmax() :][:4].decode(errors="replace")[0]
        kind = {"&": " (digraph6 is not read)", ";": " (incremental sparse6 is not read)"}
        problem = f"{character!r} is not a graph6 or sparse6 character{kind.get(character, '')}"
        refuse(ends > stray.argmax(), lambda _: problem)

    sizes, bodies = _sizes(text, starts + sparse)
    lengths = ends - bodies
    refuse(lengths < 0, lambda _: "the line ends within its number of nodes")
    wanted = np.ceil(sizes * (sizes - 1.0) / 12)  # A bit for each of the n (n - 1) / 2 pairs.
    refuse(
        ~sparse & (lengths != wanted),
        lambda i: (
            f"graph6 for {sizes[i]} nodes has {bodies[i] - starts[i] + wanted[i]:.0f} "
            f"characters, but this line has {ends[i] - starts[i]}"
        ),
    )
    num_pairs = sizes * (sizes - 1) // 2
    num_spare_bits = -num_pairs % 6
    spare_mask = (1 << num_spare_bits) - 1
    last_bits = text[ends - 1] - _FIRST
    damaged = ~sparse & ((last_bits & spare_mask) > 0)
    refuse(damaged, lambda _: "this is not graph6, whose last character's spare bits are 0")

    def require_room(edges: Array | int) -> None:
        work = _WORK_A_CHARACTER * lengths + _WORK_A_NODE * sizes + _WORK_AN_EDGE * edges
        for i in np.flatnonzero(work > max_memory * 1e9):
            what = f"{place(lines_before + lines[i] + 1)}: reading {sizes[i]:,} nodes"
            require_bytes(what, work[i], max_memory)

    require_room(edges=0)  # Counting them takes memory as well.
    bits_before = run_starts(_SET_BITS.take(text - np.uint8(_FIRST), mode="clip"))
    dense_edges = bits_before[ends] - bits_before[bodies]
    # In sparse6, an edge takes at least a flag and the number of one node.
    unit_bits = 1 + np.ceil(np.log2(sizes.clip(1))).astype(int)
    most_sparse_edges = 6 * lengths // unit_bits
    edges = np.where(sparse, most_sparse_edges, dense_edges)
    require_room(edges)
    return Lines(text, sizes, bodies, lengths, edges, sparse)


def decode_lines(lines: Lines, max_memory: float) -> Decoded:
    """All the graphs as one, unless that would take more than ``max_memory`` gigabytes."""
    what = f"decoding {len(lines.sizes):,} graphs at once"
    require_bytes(what, lines.decoded_bytes(), max_memory)
    sizes, lengths = lines.sizes.astype(np.int64), lines.lengths.astype(np.int64)
    total = int(sizes.sum())
    row_starts = np.zeros(total + 1, np.int64)
    sources = np.empty(2 * int(lines.most_edges.sum()), np.int32 if total < 2**31 else np.int64)
    nodes = edges = 0
    for part in runs(sizes + lengths, _DECODED_AT_ONCE):
        run = _decoded_run(
            lines.text, sizes[part], lines.bodies[part], lengths[part], lines.sparse[part]
        )
        count = int(run.sizes.sum())
        row_starts[nodes : nodes + count + 1] = edges + run.row_starts
        sources[edges : edges + len(run.sources)] = nodes + run.sources
        nodes, edges = nodes + count, edges + len(run.sources)
    return Decoded(sizes, row_starts, sources[:edges])


def _decoded_run(
    text: Array, sizes: Array, bodies: Array, lengths: Array, sparse: Array
) -> Decoded:
    firsts, sources, targets = sizes.cumsum() - sizes, [], []
    for alike in groups_of(number_rows(np.array([sizes, lengths, sparse]).T)):
        n, length = int(sizes[alike[0]]), int(lengths[alike[0]])
        read = _sparse6_edges if sparse[alike[0]] else _graph6_edges
        characters = np.lib.stride_tricks.sliding_window_view(text, length)[bodies[alike]]
        sixes = _SIX_BITS.take(characters - _FIRST, axis=0)
        row, low, high = read(sixes.reshape(len(alike), 6 * length), n)
        offsets = firsts[alike][row]
        low, high = low + offsets, high + offsets
        plain = low != high if sparse[alike[0]] else slice(None)  # A loop is listed once.
        sources += [low, high[plain]]
        targets += [high, low[plain]]
    rows = compressed_rows(int(sizes.sum()), np.concatenate(sources), np.concatenate(targets))
    return Decoded(sizes, *rows)


def _sizes(text: Array, starts: Array) -> tuple[Array, Array]:
    """The number of nodes on each line, which takes 1, 4 or 8 characters, and where it ends."""
    sizes = text[starts].astype(np.int64) - _FIRST
    widths = np.ones(len(starts), np.int64)
    # A larger number is one "~" and 3 digits in base 64, or two and 6 digits.
    for marks, num_digits in ((1, 3), (2, 6)):
        has_earlier_marks = widths >= marks
        has_this_mark = text[starts + marks - 1] == _LAST
        longer = np.flatnonzero(has_earlier_marks & has_this_mark)
        places = starts[longer, None] + marks + np.arange(num_digits)  # [lines, digits]
        digits = text[places].astype(np.int64) - _FIRST
        powers = 64 ** np.arange(num_digits)[::-1]
        sizes[longer] = digits @ powers
        widths[longer] = marks + num_digits
    return sizes, starts + widths


def _graph6_edges(bits: Array, n: int) -> tuple[Array, Array, Array]:
    """The row and both ends of each edge. The bits are the upper triangle, column by column."""
    places = np.flatnonzero(bits.view(bool))
    row = places // max(bits.shape[1], 1)
    position = places - row * bits.shape[1]
    high = np.arange(n).repeat(np.arange(n))[position]
    return row, position - (high * (high - 1) >> 1), high


def _sparse6_edges(bits: Array, n: int) -> tuple[Array, Array, Array]:
    """Each unit (b, x) adds b to the current node v, then moves v up to x or else links the two."""
    width = 1 + max(n - 1, 0).bit_length()
    count = bits.shape[1] // width
    units = bits[:, : count * width].reshape(len(bits), count, width)
    x = np.einsum("gub,b->gu", units[..., 1:], 1 << np.arange(width - 1)[::-1])
    steps = units[..., 0].cumsum(axis=1, dtype=np.int64)
    jumped = np.zeros_like(steps)
    np.maximum.accumulate((x - steps)[:, :-1].clip(0), axis=1, out=jumped[:, 1:])
    v = steps + jumped
    is_edge = (x <= v) & (v < n)
    return is_edge.nonzero()[0], x[is_edge], v[is_edge]
