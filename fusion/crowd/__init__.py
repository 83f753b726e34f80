"""The optimal crowd: cells of votes, widening thin ones, and neighbours for real values."""
