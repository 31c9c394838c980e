"""Least squares beside factors that are too large to become columns."""
