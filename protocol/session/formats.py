"""What a model of format 1 leaves unsaid."""

from typing import Any

from colonnade.plugins import load_class
from colonnade.protocol.session.protocol import Protocol


def implied_exchange(combiner: Any) -> Protocol | None:
    """Format 1 names no exchange. Only a crowd with a synthetic forest had one, and that names its host."""
    if type(combiner).__name__ != "VotingCrowd" or combiner.host is None:
        return None
    return load_class("colonnade.protocol.crowd.paper:Crowd")()
