"""Runs a Flink script on files in place of Kafka, and prints what each query's table holds at the end, as JSON.

Usage: job.py SCRIPT FOLDER QUERY...   FOLDER has a file of JSON lines for each table of the script.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from pyflink.common import Configuration, RowKind  # type: ignore[import-not-found]
from pyflink.table import EnvironmentSettings, TableEnvironment  # type: ignore[import-not-found]

FILE_SOURCE = (
    "WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601')"
)


def on_loopback() -> TableEnvironment:
    settings = {"parallelism.default": "1", "rest.bind-port": "0"}
    settings |= {f"{part}.bind-host": "127.0.0.1" for part in ("jobmanager", "taskmanager")}
    settings |= {key: "127.0.0.1" for key in ("rest.bind-address", "rest.address", "jobmanager.rpc.address")}
    settings["taskmanager.host"] = "127.0.0.1"
    configuration = Configuration()
    for key, value in settings.items():
        configuration.set_string(key, value)
    streaming = EnvironmentSettings.new_instance().in_streaming_mode()
    return TableEnvironment.create(streaming.with_configuration(configuration).build())


def define(flink: TableEnvironment, script: str, folder: Path) -> None:
    code = "\n".join(line for line in script.splitlines() if not line.startswith("--"))
    for statement in map(str.strip, code.split(";")):
        if statement.startswith("SET"):
            flink.get_config().set(*re.findall(r"'([^']*)'", statement))
        elif statement.startswith("CREATE TABLE"):
            columns, _ = statement.split("WITH")
            flink.execute_sql(columns + FILE_SOURCE.format(folder / statement.split()[2]))
        elif statement:
            flink.execute_sql(statement)


def final_rows(flink: TableEnvironment, query: str) -> list[tuple[object, ...]]:
    """Folds the query's changelog, so that a missing retraction shows as a row too many."""
    rows: Counter[tuple[object, ...]] = Counter()
    with flink.execute_sql(query).collect() as changelog:
        for change in changelog:
            is_added = change.get_row_kind() in (RowKind.INSERT, RowKind.UPDATE_AFTER)
            rows[tuple(change)] += 1 if is_added else -1
    return list(rows.elements())


def main() -> None:
    script, folder, *queries = sys.argv[1:]
    flink = on_loopback()
    define(flink, Path(script).read_text(), Path(folder))
    print(json.dumps([final_rows(flink, query) for query in queries]))


if __name__ == "__main__":
    main()
