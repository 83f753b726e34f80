"""The best model that a budget can buy."""

from colonnade.migrations import former_class

__getattr__ = former_class  # earlier releases had a module of this name
