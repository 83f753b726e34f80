"""How a trained model answers: stored codes and budgets of bits, sums, the guard, and streams."""
