"""Predicting from a run: a `batch` or a `stream`, from files or from Python, and scoring the answers."""
