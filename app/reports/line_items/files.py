"""Keeps line items as Parquet files in a private temporary folder, and connects DuckDB to them."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path

import duckdb
from msgspec import json, structs

from ...config.errors import SetupError
from ...ledger.scratch import make_scratch_folder
from .item import LineItem, Rough

ITEMS_FOR_A_FILE = 8192  # DuckDB holds a whole file in memory, and its items first wait on disk as JSON
_ITEMS_FOR_A_WRITE = 100  # so few that they stay in the processor's cache

_SQL_TYPES: dict[object, str] = {
    str: "VARCHAR",
    str | None: "VARCHAR",
    int: "BIGINT",
    bool: "BOOLEAN",
    Decimal: "DECIMAL(38, 18)",
    Decimal | None: "DECIMAL(38, 18)",
    Rough | None: "DOUBLE",
    datetime: "TIMESTAMP",
    dict[str, str] | None: "MAP(VARCHAR, VARCHAR)",
}
COLUMN_TYPES = {field.name: _SQL_TYPES[field.type] for field in structs.fields(LineItem)}


@contextmanager
def make_folder() -> Iterator[Path]:
    """Give a folder that only this user can read. If we are killed, the next run deletes it."""
    with explain_failures(), make_scratch_folder(Path(tempfile.gettempdir())) as folder:
        yield folder


@contextmanager
def explain_failures(
    memory_advice: str = "try --processes 1, a shorter period, or fewer names in --by",
) -> Iterator[None]:
    """Turn a lack of disk or memory into a message, and give back the Ctrl-C that DuckDB wraps."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
    except (MemoryError, duckdb.OutOfMemoryException):
        raise SetupError(f"the report ran out of memory; {memory_advice}") from None
    except (OSError, duckdb.IOException) as error:
        raise SetupError(
            f"the report's temporary files can't be written ({describe_io_error(error)});"
            " free some room, or set TMPDIR to another folder"
        ) from None


def describe_io_error(error: OSError | duckdb.IOException) -> str:
    """Return the system's own words, such as "No space left on device"."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return str(error).rpartition(": ")[2].partition('"')[0]  # DuckDB's message may be a string in JSON


def connect(folder: Path, threads: int, memory_mb: int) -> duckdb.DuckDBPyConnection:
    """Start DuckDB. What does not fit in its memory goes into `folder`, and it downloads nothing."""
    connection = duckdb.connect(
        config={
            "threads": threads,
            "memory_limit": f"{memory_mb}MB",
            "temp_directory": tempfile.mkdtemp(dir=folder),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def write_files(
    items: Iterable[LineItem], folder: Path, name: str, file_size: int = ITEMS_FOR_A_FILE
) -> list[Path]:
    """Write the items into at least one file, with up to `file_size` in each. Return the files."""
    items = iter(items)
    encoder = json.Encoder()
    pending = folder / f"{name}.jsonl"
    files: list[Path] = []
    with connect(folder, threads=1, memory_mb=200) as connection:
        while True:
            first = [*islice(items, 1)]
            if files and not first:
                break
            file_items = chain(first, islice(items, file_size - 1))
            with pending.open("wb") as out:
                while batch := [*islice(file_items, _ITEMS_FOR_A_WRITE)]:
                    out.write(encoder.encode_lines(batch))
            files.append(folder / f"{name}-{len(files):05}.parquet")
            connection.execute(
                "COPY (FROM read_json($pending, format = 'newline_delimited', columns = $columns,"
                " maximum_object_size = 2_000_000))"
                f" TO $file (FORMAT parquet, ROW_GROUP_SIZE {file_size})",
                {"pending": str(pending), "columns": COLUMN_TYPES, "file": str(files[-1])},
            )
        pending.unlink()
    return files
