"""An analyst over a SQLite database: a SQL tool, a chart, and a typed table as the result.

    python examples/analyst.py shop.db "Chart the sales by town, and give me the table."

It needs the `data` extra, pandas and matplotlib. The model's code never sees the database's file.
"""

import base64
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd

from midstream import TEMPORARY, Agent, Context, tool


@tool(read_only=True)
def sql(ctx: Context[Path], query: str) -> pd.DataFrame:
    """Runs one SELECT.

    Raises:
        sqlite3.Error: If the query is wrong.
    """
    with closing(sqlite3.connect(f"{ctx.deps.as_uri()}?mode=ro", uri=True)) as database:
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # Or else a query could open any file.
        rows = database.execute(query)
        return pd.DataFrame(rows.fetchall(), columns=[each[0] for each in rows.description])


def schema(ctx: Context[Path]) -> str:
    tables = sql(ctx, "SELECT sql FROM sqlite_schema WHERE type = 'table'").sql
    return "The database has these tables:\n" + "\n".join(tables)


analyst = Agent(tools=[sql], instructions=schema, output=pd.DataFrame, workspace=TEMPORARY)

if __name__ == "__main__":
    result = analyst.run(sys.argv[2], deps=Path(sys.argv[1]).absolute())
    print(result.answer)
    for number, image in enumerate(result.images, 1):
        Path(f"chart-{number}.png").write_bytes(base64.b64decode(image.data))
