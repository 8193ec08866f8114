"""Simulated plants with known equations, to check method F and its forecasts against."""
