"""Where rows come from. A source gives batches of named columns, always in the same order."""
