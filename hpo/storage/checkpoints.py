"""Checkpoints in the database, in chunks, because one value holds at most about 1 GB."""

import uuid
from collections.abc import Collection

import sqlalchemy as sa

from hpo.storage.points import Point
from hpo.storage.schema import chunks, points

CHUNK_BYTES = 16 * 2**20


def write(connection: sa.Connection, point: Point, data: bytes) -> str:
    """Store `data` beside the point's last checkpoint, and return the name that it has."""
    name = uuid.uuid4().hex
    for position, start in enumerate(range(0, len(data), CHUNK_BYTES)):
        chunk = data[start : start + CHUNK_BYTES]
        values = {"point": point.id, "checkpoint": name, "position": position, "data": chunk}
        connection.execute(chunks.insert(), values)
    return name


def read(connection: sa.Connection, point: Point) -> bytes | None:
    if point.checkpoint is None:
        return None
    query = sa.select(chunks.c.data).where(
        chunks.c.point == point.id, chunks.c.checkpoint == point.checkpoint
    )
    return b"".join(connection.scalars(query.order_by(chunks.c.position))) or None


def tidy(connection: sa.Connection, ids: Collection[int]) -> None:
    """Delete all checkpoints of these points but the ones that they name."""
    named = sa.exists().where(
        points.c.id == chunks.c.point, points.c.checkpoint == chunks.c.checkpoint
    )
    connection.execute(chunks.delete().where(chunks.c.point.in_(ids), ~named))
