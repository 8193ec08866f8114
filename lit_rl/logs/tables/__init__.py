"""From a file's cells to named columns of numbers and times."""
