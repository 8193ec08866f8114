"""Telling the rows that training saw from new ones."""
