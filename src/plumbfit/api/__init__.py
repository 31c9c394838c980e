"""The public functions: check the options once, then run the plan."""
