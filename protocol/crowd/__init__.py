"""The optimal crowd, as a protocol."""

from colonnade.moved import former_classes

__getattr__ = former_classes(__name__)
