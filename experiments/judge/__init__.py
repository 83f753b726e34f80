"""Judging models as their users do: on new labelled rows, and by what each agent adds."""
