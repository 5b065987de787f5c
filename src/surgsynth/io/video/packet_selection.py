"""Selection of the packets that interval sampling needs, so that most are never decoded."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import av

REORDER_WINDOW = 20
"""More packets than any codec allows between two frames that are presented consecutively."""
MAX_BUFFERED_BYTES = 64 * 2**20


class SelectedPacket(NamedTuple):
    packet: "av.Packet[Any]"
    is_requested: bool = True
    """If False, the packet is needed only if it is a reference frame."""
    follows_gap: bool = False
    """Whether it is a keyframe that follows skipped packets."""


def select_packets(
    packets: Iterable["av.Packet[Any]"], get_interval: Callable[[int], int]
) -> Iterator[SelectedPacket]:
    """Yield the packets needed to decode the first frame of each interval, and the last packet.

    `get_interval` maps a presentation timestamp to the index of its interval.
    """
    buffer: list[SelectedPacket] = []
    buffered_bytes = 0
    has_gap = False
    for packet, preceding_pts, following_pts in _iter_with_neighbor_pts(packets):
        pts = packet.pts
        follows_gap = False
        # In an open GOP, frames that are presented before the keyframe refer to the buffer.
        if packet.is_keyframe and pts is not None and min(following_pts, default=pts) >= pts:
            has_gap = has_gap or bool(buffer)
            follows_gap = has_gap
            buffer = []
            buffered_bytes = 0
        is_requested = True
        if pts is not None and following_pts:
            earlier_pts = [other for other in preceding_pts + following_pts if other < pts]
            is_requested = not earlier_pts or get_interval(max(earlier_pts)) < get_interval(pts)
        buffer.append(SelectedPacket(packet, is_requested, follows_gap))
        buffered_bytes += packet.size
        if is_requested or buffered_bytes > MAX_BUFFERED_BYTES:
            yield from buffer
            buffer = []
            buffered_bytes = 0
            has_gap = False


def _iter_with_neighbor_pts(
    packets: Iterable["av.Packet[Any]"],
) -> Iterator[tuple["av.Packet[Any]", list[int], list[int]]]:
    """Yield each packet with the timestamps of the `REORDER_WINDOW` packets before and after it."""
    lookahead: deque[av.Packet[Any]] = deque()
    history: deque[int] = deque(maxlen=REORDER_WINDOW)

    def pop_packet() -> tuple["av.Packet[Any]", list[int], list[int]]:
        packet = lookahead.popleft()
        preceding_pts = list(history)
        if packet.pts is not None:
            history.append(packet.pts)
        return packet, preceding_pts, [other.pts for other in lookahead if other.pts is not None]

    for packet in packets:
        lookahead.append(packet)
        if len(lookahead) > REORDER_WINDOW:
            yield pop_packet()
    while lookahead:
        yield pop_packet()
