"""What every protocol gets: agreed rows, labels, a budget, prediction, and `me`."""

from colonnade.migrations import former_class

__getattr__ = former_class  # earlier releases had a module of this name
