"""How far to trust a solution. Takes arrays and sources, never a `Fit`."""
