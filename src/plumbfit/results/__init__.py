"""What the user gets back: the `Fit`, its summary, its predictions and its file."""
