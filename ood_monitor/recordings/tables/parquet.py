"""Reads a Parquet file as a table. Lists and structs are flattened to a column per number."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ood_monitor.recordings.tables.header import (
    HEADER_SEARCH_LINE_COUNT,
    MAX_COLUMN_COUNT,
    Header,
    TableError,
)
from ood_monitor.recordings.tables.rows import RowBlock
from ood_monitor.recordings.tables.table import Table, log
from ood_monitor.signals.samples import BoolArray, FloatArray
from ood_monitor.utils.extras import require_extra

MAGIC = b"PAR1"
# Bounds the memory that one batch takes.
BATCH_ROW_COUNT = 8192
_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class ParquetTable(Table):
    """A `Table` whose rows come from a Parquet file. Requires the `parquet` extra."""

    def _find_header(self) -> Header:
        """Return a header with the flattened column names, and the first rows as text."""
        first_batch = next(self._read_batches(HEADER_SEARCH_LINE_COUNT), {})
        if not first_batch:
            raise TableError("has no rows of numbers")
        rows = np.column_stack([values for values, _ in first_batch.values()]).tolist()
        return Header(",", ".", list(first_batch), [], 0, [list(map(repr, row)) for row in rows])

    def _read_rows(self, columns: Sequence[int]) -> Iterator[RowBlock]:
        """Yield blocks of rows for `columns`, then log the rows skipped for a missing time."""
        names, untimed_count = self._header.names, 0
        selected_names = [names[index] for index in (*self._timing.columns, *columns)]
        for batch in self._read_batches(BATCH_ROW_COUNT, selected_names):
            row_count = max((len(values) for values, _ in batch.values()), default=0)
            null_column = np.full(row_count, np.nan), np.zeros(row_count, bool)
            cells, present = map(
                np.column_stack,
                zip(*(batch.get(name, null_column) for name in selected_names), strict=True),
            )
            time_column_count = len(self._timing.columns)
            times = cells[:, :time_column_count] @ np.array(self._timing.units)
            has_time = np.isfinite(times)
            untimed_count += int((~has_time).sum())
            if has_time.any():
                yield (
                    times[has_time],
                    cells[has_time, time_column_count:],
                    present[has_time, time_column_count:],
                )
        if untimed_count:
            log.warning("%s: %d row(s) with no time are skipped", self.path, untimed_count)

    def _read_batches(
        self, row_count: int, selected_names: Sequence[str] = ()
    ) -> Iterator[dict[str, tuple[FloatArray, BoolArray]]]:
        """Yield batches of `row_count` rows, as (values, non-null mask) by column name.

        Given `selected_names`, only the top-level fields that contain those columns are read.
        """
        require_extra("parquet", "pyarrow")
        from pyarrow import ArrowException, parquet

        try:
            with parquet.ParquetFile(self.path) as file:
                # Read only the selected fields, since others may contain images.
                fields = [
                    field
                    for field in file.schema_arrow.names
                    if any(name.startswith(field) for name in selected_names)
                ]
                for batch in file.iter_batches(row_count, columns=fields or None):
                    columns = zip(batch.schema.names, batch.columns, strict=True)
                    yield dict(entry for pair in columns for entry in _flatten_column(*pair))
        except ArrowException as error:
            raise TableError(f"is damaged or cut short: {str(error).partition('.')[0]}") from None


def _flatten_column(name: str, column: Any) -> Iterator[tuple[str, tuple[FloatArray, BoolArray]]]:
    """Yield (name, (values, non-null mask)) for each numeric leaf of an Arrow `column`."""
    import pyarrow as arrow
    from pyarrow import compute, types

    data_type = column.type
    if types.is_struct(data_type):
        for field, child in zip(data_type, column.flatten(), strict=True):
            yield from _flatten_column(f"{name}/{field.name}", child)
    elif (
        types.is_list(data_type)
        or types.is_large_list(data_type)
        or types.is_fixed_size_list(data_type)
    ):
        lengths = compute.list_value_length(column).fill_null(0).to_numpy()
        starts, elements = np.cumsum(lengths) - lengths, column.flatten()
        # A longer list is an image or a scan, and is skipped.
        for index in range(lengths.max() if lengths.max() <= MAX_COLUMN_COUNT // 10 else 0):
            element_indices = arrow.array(starts + index, mask=lengths <= index)
            yield from _flatten_column(f"{name}/{index}", elements.take(element_indices))
    elif types.is_timestamp(data_type) or types.is_duration(data_type):
        for _, (values, present) in _flatten_column(name, column.cast("int64")):
            yield f"{name} (time s)", (values * _SECONDS_PER_UNIT[data_type.unit], present)
    elif types.is_integer(data_type) or types.is_floating(data_type) or types.is_boolean(data_type):
        values = column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
        yield name, (values, column.is_valid().to_numpy(zero_copy_only=False))
