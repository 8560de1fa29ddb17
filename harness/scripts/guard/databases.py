"""Tells reading an SQLite database from changing it. Data sets are often kept in one."""

import os
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

#: Pragmas that rewrite the file when they are given a value.
_WRITING_PRAGMAS = ("journal_mode", "user_version", "application_id", "schema_version")


def hook_sqlite(sqlite: ModuleType, before_write: Callable[[str], None]) -> None:
    """Have each connection call ``before_write`` for a statement that does more than read."""
    connect = sqlite.connect
    reading = {sqlite.SQLITE_SELECT, sqlite.SQLITE_READ, sqlite.SQLITE_FUNCTION}
    reading |= {sqlite.SQLITE_TRANSACTION, sqlite.SQLITE_SAVEPOINT, sqlite.SQLITE_RECURSIVE}

    @wraps(connect)
    def connect_and_authorise(database: Any, *args: Any, **kwargs: Any) -> Any:
        path = _file_of(os.fsdecode(database))
        if path is not None and not os.path.exists(path):
            before_write(path)  # Connecting makes the file.
        connection = connect(database, *args, **kwargs)

        def authorise(action: int, name: str | None, value: str | None, *_: object) -> Any:
            writes = action not in reading
            if action == sqlite.SQLITE_PRAGMA:
                writes = str(name).lower() in _WRITING_PRAGMAS and value is not None
            if writes and path is not None:
                before_write(path)
            return sqlite.SQLITE_OK

        connection.set_authorizer(authorise)
        return connection

    vars(sqlite)["connect"] = vars(sqlite.dbapi2)["connect"] = connect_and_authorise


def _file_of(database: str) -> str | None:
    """The full path for a name or a URI, or None if the database is in memory."""
    if database.startswith("file:"):
        address = urlsplit(database)
        if "mode=memory" in address.query:
            return None
        database = unquote(address.path)
    return None if database in ("", ":memory:") else os.path.abspath(database)
