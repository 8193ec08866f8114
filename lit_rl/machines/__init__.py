"""Running a policy on a real machine: connections, the guard, and the record."""
