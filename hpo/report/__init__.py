"""Winners, intervals, tables and figures."""
