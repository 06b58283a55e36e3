"""Split a raw trace into packets, and decompress those that nest further packets."""

import zlib
from collections.abc import Iterator
from typing import Any
lazy from compression import zstd

from google.protobuf.message import DecodeError

from perfdive.loaders.formats.parsing.protobuf import LENGTH_DELIMITED, iterate_fields
from perfdive.loaders.formats.parsing.source import MAX_EXPANSION, MAX_STREAM_BYTES, MIN_BOMB_BYTES, Source
from perfdive.loaders.formats.perfetto.trace_schema import get_message_classes
from perfdive.model import Notice

_PACKET_FIELD = 1
_MAX_COMPRESSION_DEPTH = 4
_PROGRESS_BYTES = 8 << 20


class PacketReader:
    """Iterates over the complete packets of `source`, and records what it had to skip."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._packet_class = get_message_classes()["TracePacket"]
        self._byte_limit = min(max(len(source.data) * MAX_EXPANSION, MIN_BOMB_BYTES), MAX_STREAM_BYTES)
        self._decompressed_bytes = 0
        self._offset = 0  # of the current top-level packet
        self._malformed_count = self._first_malformed_offset = 0
        self._end_message = ""

    def __iter__(self) -> Iterator[Any]:
        return self._iterate_packets(self._source.data, 0)

    def record_malformed_packet(self) -> None:
        if not self._malformed_count:
            self._first_malformed_offset = self._offset
        self._malformed_count += 1

    def list_warnings(self) -> list[Notice]:
        causes = [self._end_message] if self._end_message else []
        if self._malformed_count:
            offset = self._first_malformed_offset
            causes.append(f"malformed packet at byte {offset:,}; {self._malformed_count:,} skipped")
        return [self._source.create_warning(cause) for cause in causes]

    def _iterate_packets(self, data: bytes, depth: int) -> Iterator[Any]:
        offset = 0
        for number, wire_type, start, end in iterate_fields(data):
            if (number, wire_type) != (_PACKET_FIELD, LENGTH_DELIMITED) or end > len(data):
                break
            if not depth:
                self._offset = offset
                if offset // _PROGRESS_BYTES != end // _PROGRESS_BYTES:
                    self._source.progress(f"Decoding {self._source.name} {end / len(data):.0%}")
            offset = end
            try:
                packet = self._packet_class.FromString(data[start:end])
            except DecodeError:
                self.record_malformed_packet()
                continue
            if packet.HasField("compressed_packets") or packet.HasField("zstd_compressed_packets"):
                yield from self._iterate_packets(self._decompress_packet(packet, depth), depth + 1)
            else:
                yield packet
        if offset < len(data) and depth:
            self.record_malformed_packet()
        elif offset < len(data):
            state = "truncated" if data[offset] == _PACKET_FIELD << 3 | LENGTH_DELIMITED else "malformed"
            self._end_message = (
                f"the trace is {state} at byte {offset:,}; {len(data) - offset:,} bytes skipped"
            )

    def _decompress_packet(self, packet: Any, depth: int) -> bytes:
        """Raise `InputError` once all nested packets together exceed a decompression limit."""
        if depth >= _MAX_COMPRESSION_DEPTH:
            raise self._source.create_error(f"compressed packets nest past the limit of {depth} levels")
        is_deflate = packet.HasField("compressed_packets")
        payload = packet.compressed_packets if is_deflate else packet.zstd_compressed_packets
        decompressor = zlib.decompressobj() if is_deflate else zstd.ZstdDecompressor()
        try:
            data = decompressor.decompress(payload, self._byte_limit - self._decompressed_bytes + 1)
        except zlib.error, zstd.ZstdError:
            data = b""
        self._decompressed_bytes += len(data)
        if self._decompressed_bytes > self._byte_limit:
            is_size_limit = self._byte_limit == MAX_STREAM_BYTES
            limit = f"{MAX_STREAM_BYTES >> 30} GiB" if is_size_limit else f"{MAX_EXPANSION} times"
            raise self._source.create_error(
                f"its compressed packets expand past the limit of {limit}; run `traceconv decompress_packets`"
            )
        if not decompressor.eof or decompressor.unused_data:
            self.record_malformed_packet()
        return data
