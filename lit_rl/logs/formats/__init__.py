"""Logs that need no spec: the plain table, NumPy archives and Minari."""
