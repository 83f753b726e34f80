"""The named learners, and the plain arrays that their fits are stored as."""

from colonnade.moved import former_classes

__getattr__ = former_classes(__name__)
