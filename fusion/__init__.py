"""Arrays in, arrays out: weights, minimax protection and the crowd. No messages, no attributes."""

from colonnade.fusion.minimax import minimax_weights

__all__ = ["minimax_weights"]
