"""The best model that a budget can buy."""

from colonnade.moved import former_classes

__getattr__ = former_classes(__name__)
