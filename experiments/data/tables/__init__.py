"""Users' tables: the one place that reads them.

Text goes through `files` or `workbooks` (bytes to rows), `layout` (which row is the header), `scan` (rows to
columns), `rows` and `totals` (which rows are data), and `table` (columns, typed on demand by `numbers` and
`dates`). Formats that have types come from `typed`. What is mended is announced; what is ambiguous is refused
with the option that settles it.

Import `read_table`, `read_header` and `Table` from `.table`. They are not loaded here, so that parsing a
study file does not cost an import of pandas.
"""

from colonnade.experiments.data.tables.options import ReadOptions

__all__ = ["ReadOptions"]
