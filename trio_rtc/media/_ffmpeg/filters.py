"""Runs pictures through a chain of FFmpeg's filters."""

from collections.abc import Sequence

import av
from av.filter import Graph
from av.filter.context import FilterContext

from .colour import matrix_of


def _add_input(graph: Graph, frame: av.VideoFrame) -> FilterContext:
    return graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or 1),
        pixel_aspect="1",
        colorspace=str(matrix_of(frame)),
        range=str(frame.color_range),
    )


class FilterChain:
    """A chain that is built again whenever the filters, or the pictures' form, change.

    What comes out is always a new frame, though it may share its pixels with the one that went in.
    """

    def __init__(self) -> None:
        self._key: object = None
        self._graph: Graph | None = None

    def run(
        self, frame: av.VideoFrame, filters: Sequence[str], table: av.VideoFrame | None = None
    ) -> list[av.VideoFrame]:
        """Filters are written ``name=options``. ``table`` goes to one that has a second input."""
        form = frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range
        held = []
        if self._graph is None or self._key != (form, filters, table):
            held = self.drain()
            self._graph, self._key = self._build(frame, filters, table), (form, filters, table)
        self._input.push(frame)
        return held + self._pull()

    def drain(self) -> list[av.VideoFrame]:
        """The pictures that a filter still holds."""
        if self._graph is None:
            return []
        try:
            self._input.push(None)
            return self._pull()
        finally:
            self._graph = None

    def _build(
        self, frame: av.VideoFrame, filters: Sequence[str], table: av.VideoFrame | None
    ) -> Graph:
        graph = Graph()
        graph.threads = 1 if table is None else 0  # one for each core
        self._input = _add_input(graph, frame)
        nodes = [graph.add(*each.split("=", 1)) for each in filters]
        graph.link_nodes(self._input, *nodes, graph.add("buffersink"))
        if table is None:
            graph.configure()
        else:
            second = _add_input(graph, table)
            second.link_to(next(node for node in nodes if len(node.inputs) == 2), 0, 1)
            graph.configure()
            second.push(table)
            second.push(None)
        return graph

    def _pull(self) -> list[av.VideoFrame]:
        assert self._graph is not None
        frames = []
        try:
            while True:
                frames.append(self._graph.vpull())
        except (av.BlockingIOError, av.EOFError):
            return frames
