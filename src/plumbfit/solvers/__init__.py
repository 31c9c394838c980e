"""A problem in, a solution out. Each solver is a sequence of passes over blocks."""
