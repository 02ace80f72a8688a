"""Orders, refunds and conversations, in the SQLite or PostgreSQL database that SHOP_DATABASE names.

Make its tables and a few orders with `python -m shop.database`.
"""

import os
import sqlite3
from contextlib import closing

URL = os.environ.get("SHOP_DATABASE", "sqlite:///shop.db")
IS_SQLITE = URL.startswith("sqlite:///")
ORDERS = [
    (1001, "linen duvet cover", 120, "delivered", 12),
    (1002, "wool blanket", 85, "delivered", 45),
    (1003, "cotton towels", 40, "in transit", None),
]


def query(statement: str, *values: object) -> list[tuple]:
    if IS_SQLITE:
        connection = sqlite3.connect(URL.removeprefix("sqlite:///"))
    else:
        import psycopg

        connection, statement = psycopg.connect(URL), statement.replace("?", "%s")
    with closing(connection), connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else []


def open_checkpointer():
    if IS_SQLITE:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        return AsyncSqliteSaver.from_conn_string(URL.removeprefix("sqlite:///"))
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

    return AsyncPostgresSaver.from_conn_string(URL)


def create() -> None:
    query("CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT, price INTEGER, status TEXT, days_ago INTEGER)")
    query("CREATE TABLE refunds (order_id INTEGER REFERENCES orders, amount INTEGER)")
    for order in ORDERS:
        query("INSERT INTO orders VALUES (?, ?, ?, ?, ?)", *order)


if __name__ == "__main__":
    create()
