"""The graph6 and sparse6 notations. Lines of one shape are decoded together, as one matrix."""

import gzip
import re
import zlib
from collections.abc import Callable
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np

from gnncheck.reference.collection import Collection
from gnncheck.reference.errors import InputError
from gnncheck.reference.graph import Array, Graph
from gnncheck.reference.palette import groups_of, number_rows

#: A few bytes of sparse6 or gzip can promise any amount of graph.
MAX_NODES = 200_000_000
MAX_BYTES = 500_000_000

_FIRST, _LAST = ord("?"), ord("~")
_LONGEST_SIZE = 8
_BYTES_A_NODE = 64
_BYTES_AT_ONCE = 2**18
_HEADER = re.compile(rb">>(graph6|sparse6)<<")
_BOM = b"\xef\xbb\xbf"


def decode(text: str | bytes) -> Graph:
    """One graph in graph6 or sparse6."""
    data = text.encode() if isinstance(text, str) else text
    graphs = _parse(data, lambda line: repr(text[:60]))
    if len(graphs) != 1:
        raise InputError(f"expected one graph in graph6, got {len(graphs)}")
    sources, targets = graphs.sources, graphs.targets()
    return Graph.from_edges(graphs.num_nodes, np.array([targets, sources]).T[targets <= sources])


def encode(graph: Graph) -> str:
    """The structure of a simple undirected graph, in graph6."""
    n, adjacency = graph.num_nodes, graph.adjacency()
    if graph.directed or adjacency.trace() or (adjacency > 1).any():
        raise InputError("graph6 holds simple undirected graphs only")
    size = [n] if n < 63 else [63, n >> 12, n >> 6 & 63, n & 63]
    bits = adjacency[np.tri(n, k=-1, dtype=bool)].astype(np.uint8)
    sixes = np.packbits(np.pad(bits, (0, -len(bits) % 6)).reshape(-1, 6), axis=1) >> 2
    return bytes((np.append(size, sixes) + _FIRST).astype(np.uint8)).decode()


def read_graphs(path: str | PathLike[str]) -> Collection:
    """The graphs in a graph6 or sparse6 file, one a line. The file may be gzipped."""
    with Path(path).open("rb") as file:
        zipped = file.peek(2).startswith(b"\x1f\x8b")
        try:
            read = (gzip.GzipFile(fileobj=file) if zipped else file).read
            data = b"".join(islice(iter(lambda: read(10**6), b""), MAX_BYTES // 10**6 + 1))
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file: {error}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB: split it")
    if b"\0" in data[:64]:
        raise InputError(f"{path} is binary or UTF-16: save graph6 as plain ASCII or UTF-8 text")
    return _parse(data, lambda line: f"{path}, line {line}")


def _parse(data: bytes, place: Callable[[int], str]) -> Collection:
    data = data.replace(_BOM, b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    data = _HEADER.sub(b"", data) if b">" in data else data
    if b" " in data or b"\t" in data:
        data = b"\n".join(line.strip() for line in data.split(b"\n"))
    text = np.frombuffer(data + b"\n" * (_LONGEST_SIZE + 1), np.uint8)
    ends = np.flatnonzero(text == ord("\n"))
    starts = np.append(0, ends[:-1] + 1)
    lines = np.flatnonzero(ends > starts)
    starts, ends = starts[lines], ends[lines]

    def refuse(wrong: Array, problem: Callable[[int], str]) -> None:
        if wrong.any():
            first = int(wrong.argmax())
            raise InputError(f"{place(lines[first] + 1)}: {problem(first)}")

    sparse = text[starts] == ord(":")
    stray = (text - np.uint8(_FIRST) > _LAST - _FIRST) & (text != ord("\n"))
    stray[starts[sparse]] = False
    if stray.any():
        character = data[stray.argmax() :][:4].decode(errors="replace")[0]
        kind = {"&": " (digraph6 is not read)", ";": " (incremental sparse6 is not read)"}
        problem = f"{character!r} is not a graph6 or sparse6 character{kind.get(character, '')}"
        refuse(ends > stray.argmax(), lambda _: problem)

    sizes, bodies = _sizes(text, starts + sparse)
    lengths = ends - bodies
    refuse(lengths < 0, lambda _: "the line ends within its number of nodes")
    wanted = np.ceil(sizes * (sizes - 1.0) / 12)
    refuse(
        ~sparse & (lengths != wanted),
        lambda i: (
            f"graph6 for {sizes[i]} nodes has {bodies[i] - starts[i] + wanted[i]:.0f} "
            f"characters, but this line has {ends[i] - starts[i]}"
        ),
    )
    spare = (1 << -(sizes * (sizes - 1) // 2) % 6) - 1
    damaged = ~sparse & ((text[ends - 1] - _FIRST) & spare > 0)
    refuse(damaged, lambda _: "this is not graph6, whose last character's spare bits are 0")
    totals = sizes.cumsum()
    refuse(
        totals > MAX_NODES,
        lambda i: (
            f"{totals[i]:,} nodes would need about {totals[i] * _BYTES_A_NODE / 1e9:,.0f} GB "
            f"of memory: the limit for a file is {MAX_NODES:,} nodes"
        ),
    )

    sources, targets = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for alike in groups_of(number_rows(np.array([sizes, lengths, sparse]).T)):
        n, length = int(sizes[alike[0]]), int(lengths[alike[0]])
        read = _sparse6_edges if sparse[alike[0]] else _graph6_edges
        windows = np.lib.stride_tricks.sliding_window_view(text, length)
        for part in np.array_split(alike, 1 + len(alike) * length // _BYTES_AT_ONCE):
            sixes = np.unpackbits((windows[bodies[part]] - _FIRST)[..., None] << 2, -1, count=6)
            row, low, high = read(sixes.reshape(len(part), 6 * length), n)
            offsets = (totals[part] - n)[row]
            low, high, plain = low + offsets, high + offsets, low != high
            sources += [low, high[plain]]
            targets += [high, low[plain]]
    return Collection.from_edges(sizes, np.concatenate(sources), np.concatenate(targets))


def _sizes(text: Array, starts: Array) -> tuple[Array, Array]:
    """The number of nodes on each line, which takes 1, 4 or 8 characters, and where it ends."""
    sizes, widths = text[starts].astype(np.int64) - _FIRST, np.ones(len(starts), np.int64)
    for marks, digits in ((1, 3), (2, 6)):
        longer = np.flatnonzero((widths >= marks) & (text[starts + marks - 1] == _LAST))
        sixes = text[starts[longer, None] + marks + np.arange(digits)].astype(np.int64) - _FIRST
        sizes[longer], widths[longer] = sixes @ 64 ** np.arange(digits)[::-1], marks + digits
    return sizes, starts + widths


def _graph6_edges(bits: Array, n: int) -> tuple[Array, Array, Array]:
    """The row and both ends of each edge. The bits are the upper triangle, column by column."""
    row, position = bits[:, : n * (n - 1) // 2].nonzero()
    column_starts = np.arange(n) * (np.arange(n) - 1) // 2
    high = ((1 + np.sqrt(8 * position + 1)) / 2).astype(np.int64)
    return row, position - column_starts[high], high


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
