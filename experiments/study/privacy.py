from colonnade.settings.job import agent_named

__all__ = ["agent_named"]
