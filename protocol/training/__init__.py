"""One job from end to end: the `driver`, and all that it does around a protocol's two halves."""
