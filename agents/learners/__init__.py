"""The named learners, and the plain arrays that their fits are stored as."""

from colonnade.migrations import former_class

__getattr__ = former_class  # earlier releases had a module of this name
