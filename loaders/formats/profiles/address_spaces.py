"""Find the addresses of a recording that must have the same symbol, so that perf resolves only one of them.

The version of an address space is the index of the record that last changed it, or -1 if there is none.
"""

import numpy as np
import polars as pl

from perfdive.loaders.formats.profiles.perf_file import Integers, Records, RecordType

CPU_MODE_MASK, KERNEL_MODE, USER_MODE, HYPERVISOR_MODE = 7, 1, 2, 3
KERNEL_PID = 2**32 - 1
_COMM_EXEC_FLAG = 1 << 13
_MAP_HUGETLB = 0x40000
_FILE_ID_OFFSET, _MAP_FLAGS_OFFSET, _MMAP2_PATH_OFFSET = 40, 68, 72
# perf resolves an address in these with the JIT map of the process.
_ANONYMOUS_PATHS = (b"//", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"/memfd:")


class AddressSpaces:
    def __init__(self, records: Records) -> None:
        """`records` are in time order, and include no samples."""
        types, flags = records.types, records.flags
        is_mapping = records.match_types(RecordType.MMAP, RecordType.MMAP2)
        is_kernel = records.match_types(RecordType.KSYMBOL, RecordType.BPF_EVENT, RecordType.TEXT_POKE)
        is_kernel |= is_mapping & (flags & CPU_MODE_MASK == KERNEL_MODE)
        is_start = (types == RecordType.COMM) & (flags & _COMM_EXEC_FLAG != 0)
        forks = records.select_types(RecordType.FORK)
        is_start[types == RecordType.FORK] = forks.read_field(8, "<u4") == forks.read_field(16, "<u4")

        versions = np.flatnonzero(is_mapping | is_kernel | is_start)
        pids = np.where(is_kernel[versions], KERNEL_PID, records.select_rows(versions).read_field(8, "<u4"))
        self._keys = np.append(np.uint64(0), np.sort(_combine_keys(pids, versions)))  # 0 precedes any query
        # A process image lasts from one fork or exec to the next.
        changes = pl.DataFrame({"version": versions, "pid": pids, "is_start": is_start[versions]})
        self._changes = changes.select(
            pl.col("version").cast(pl.Int32),
            "pid",
            image=pl.col("version").first().over("pid", pl.col("is_start").cum_sum().over("pid")),
        )
        is_user_mapping = is_mapping & ~is_kernel
        self._mappings = self._read_mappings(records, np.flatnonzero(is_user_mapping))

    def find_versions(self, pids: Integers, record_counts: Integers) -> Integers:
        """Return the version of each of `pids` after the first `record_counts` records."""
        # Consecutive samples mostly have the same version, so only the first of each such run is searched.
        is_first = (pids[1:] != pids[:-1]) | (record_counts[1:] != record_counts[:-1])
        starts = np.flatnonzero(np.append(True, is_first))
        queries = _combine_keys(pids[starts], record_counts[starts] - 1)
        keys = self._keys[np.searchsorted(self._keys, queries, side="right") - 1]
        versions = np.where(keys >> 32 == pids[starts], keys.astype(np.int32) - 1, -1)
        return np.repeat(versions, np.diff(starts, append=len(pids)))

    def find_kernel_versions(self, record_counts: Integers) -> Integers:
        return self.find_versions(np.full(len(record_counts), KERNEL_PID, np.uint32), record_counts)

    def add_symbol_keys(self, addresses: pl.DataFrame) -> pl.DataFrame:
        """Add `pid` and a key, `scope` and `offset`, to rows of `version`, `cpu_mode` and `address`.

        An address in a known mapping has its file offset as the key, which all processes share.
        """
        address, cpu_mode, version = pl.col("address"), pl.col("cpu_mode"), pl.col("version")
        is_mapped = (cpu_mode == USER_MODE) & (address < pl.col("end")) & (pl.col("mapped_at") <= version)
        is_mapped &= pl.col("is_disjoint")
        return (
            addresses.lazy()
            .with_row_index()
            .join(self._changes.lazy(), on="version", how="left")
            .sort("address")
            .join_asof(
                self._mappings.lazy(), left_on="address", right_on="start", by="image", check_sortedness=False
            )
            .sort("index")
            .select(
                *addresses.columns,
                pl.col("pid").fill_null(KERNEL_PID),
                scope=pl.when(is_mapped)
                .then(-1 - pl.col("file"))
                .otherwise((version.cast(pl.Int64) + 1) * (CPU_MODE_MASK + 1) + cpu_mode),
                offset=pl.when(is_mapped)
                .then(address - pl.col("start") + pl.col("offset"))
                .otherwise(address),
            )
            .collect()
        )

    def _read_mappings(self, records: Records, versions: Integers) -> pl.DataFrame:
        """Return the mappings by `start`. One `is_disjoint` if no other of its process image overlaps it."""
        mappings = records.select_rows(versions)
        first_indexes: dict[bytes | int, int] = {}
        files = [
            first_indexes.setdefault(_identify_file(record) or index, index)
            for index, record in enumerate(mappings.iter_bytes())
        ]
        start, end = pl.col("start"), pl.col("end")
        overlaps = (start < end.cum_max().shift()) | (end > start.shift(-1))
        return (
            pl.DataFrame(
                {
                    "mapped_at": versions.astype(np.int32),
                    "start": mappings.read_field(16),
                    "end": mappings.read_field(16) + mappings.read_field(24),
                    "offset": mappings.read_field(32),
                    "file": pl.Series(files, dtype=pl.Int64),
                }
            )
            .join(self._changes.drop("pid"), left_on="mapped_at", right_on="version")
            .sort("start")
            .with_columns(is_disjoint=~overlaps.fill_null(False).over("image"))
        )


def _combine_keys(pids: Integers, versions: Integers) -> Integers:
    return pids.astype(np.uint64) << 32 | (versions + 1).astype(np.uint64)


def _identify_file(record: bytes) -> bytes | None:
    """Return the flags, inode or build id, and path of a mapping `record`, or None if it maps no file."""
    path_offset = _MMAP2_PATH_OFFSET if record[0] == RecordType.MMAP2 else _FILE_ID_OFFSET
    path = record[path_offset:].partition(b"\0")[0]
    map_flags = int.from_bytes(record[_MAP_FLAGS_OFFSET:path_offset], "little")
    if not path.startswith(b"/") or path.startswith(_ANONYMOUS_PATHS) or map_flags & _MAP_HUGETLB:
        return None
    return record[4:6] + record[_FILE_ID_OFFSET:path_offset] + path
