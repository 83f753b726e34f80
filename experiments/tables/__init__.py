"""Users' tables: the one place that reads them.

Text goes through `text` (bytes to rows), `layout` (which rows are data), and `scan` with `text_columns`
(rows to columns), or else `stream` (one row at a time). Formats that have types come from `typed`. A
`Table` then reads each column by `values`, when it is asked for. What is mended is announced; what is
ambiguous is refused with the option that settles it.
"""

from colonnade.experiments.tables.column import fold, listed, natural
from colonnade.experiments.tables.files import (
    PARQUET,
    STANDARD_INPUT,
    UNREAD,
    WORKBOOKS,
    addressed,
    file_hash,
    is_libsvm,
    option,
)
from colonnade.experiments.tables.ids import JOINT, Ids, Key, key_columns, key_names, spoken
from colonnade.experiments.tables.row_times import RowTimes
from colonnade.experiments.tables.stream import CellReader, Row, RowSource, open_rows, rows_of
from colonnade.experiments.tables.table import Table, as_frame, open_table, read_table
from colonnade.experiments.tables.text_columns import FEWEST_TERMS
from colonnade.experiments.tables.times import (
    DOUBTFUL,
    MICROSECONDS,
    NUMBERS,
    STYLES,
    Times,
    check_styles,
    doubt,
)
from colonnade.experiments.tables.typed import LIBSVM_TARGET, TypedColumns, as_text_column
