"""The parts of test_differential.py."""
