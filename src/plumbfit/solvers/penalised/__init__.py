"""Least squares with a ridge, a lasso, or slopes that may not be negative."""
