"""Quicker ways to the same result. torch's private names are used here, and nowhere else."""
