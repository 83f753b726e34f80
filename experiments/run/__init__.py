"""One run: starting its ranks, training, its summary, and predicting from it."""
