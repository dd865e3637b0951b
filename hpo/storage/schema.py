"""Our tables, beside Optuna's. A point and its Optuna trial change in one transaction."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

VERSION = 1
metadata = MetaData()

formats = Table("hpo_format", metadata, Column("version", Integer, nullable=False))

scenarios = Table(
    "hpo_scenarios",
    metadata,
    Column("name", Text, primary_key=True),
    Column("definition", JSON, nullable=False),
    Column("goal", JSON),  # what the latest `hpo run` set out to do
    Column("commands", JSON),  # the sampler flags of each `hpo run`, in order
    Column("confirmed", JSON),  # the plan of the latest finished `hpo confirm`
)

points = Table(
    "hpo_points",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("scenario", Text, nullable=False),
    Column("kind", Text, nullable=False),  # full, short, confirm, or spare: passed on the way
    Column("sampler", Text, nullable=False),
    Column("params", JSON, nullable=False),
    Column("rounds", Integer, nullable=False),
    Column("seed", BigInteger),  # where it is not the scenario's
    Column("run", Text, nullable=False),  # equal for runs of which one begins the other
    Column("state", Text, nullable=False),
    Column("number", Integer),  # of its Optuna trial, from when it is first claimed
    Column("trial_id", Integer),
    Column("worker", Text),  # whose lease it is under
    Column("crashes", Integer, nullable=False, default=0),
    Column("cap", Integer),  # the largest pack that it may join, after its pack died
    Column("error", Text),
    Column("checkpoint", Text),
    Column("rounds_trained", Integer, nullable=False, default=0),
    Column("score", Double),
    Column("test_score", Double),
    Column("result", JSON(none_as_null=True)),
    Index("hpo_points_queue", "scenario", "state", "id"),
    Index("hpo_points_run", "run"),
    Index("hpo_points_worker", "worker"),
    sqlite_autoincrement=True,
)

workers = Table(
    "hpo_workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("device", Text, nullable=False),
    Column("scenario", Text, nullable=False),
    Column("expires", Double, nullable=False),  # by the database's clock, in epoch seconds
    Column("done", Double, nullable=False),  # rounds of its current pack, beyond checkpoints
    Column("left", Double, nullable=False),  # trials' worth of work in that pack
    Column("rate", Double, nullable=False),  # rounds of one trial a second
)

chunks = Table(
    "hpo_checkpoints",
    metadata,
    Column("point", Integer, primary_key=True),
    Column("checkpoint", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)
