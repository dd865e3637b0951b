"""Data sets, their splits and partitions, and the batches that clients train on."""
