"""Users' tables: the one place that reads them.

A file goes through `files` (bytes to rows of text), `layout` (which row is the header, which rows are data)
and `table` (columns, typed on demand by `numbers` and `dates`). What is mended is announced; what is
ambiguous is refused with the option that settles it.

Import `read_table`, `read_header` and `Table` from `.table`. They are not loaded here, so that parsing a
study file does not cost an import of pandas.
"""

from colonnade.experiments.data.tables.options import ReadOptions

__all__ = ["ReadOptions"]
