"""Optuna's database, with leases and checkpoints beside it."""
