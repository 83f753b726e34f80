"""What every protocol gets: agreed rows, labels, a budget, prediction, and `me`."""

from colonnade.moved import former_classes

__getattr__ = former_classes(__name__)
