"""`functools.cached_property` without the lock that makes it slow before Python 3.12."""

from __future__ import annotations

from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, function):
            self.function = function
            self.__doc__ = function.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = self.function(instance)
            # Touching `__dict__` would slow every later read of an attribute.
            object.__setattr__(instance, self.function.__name__, value)
            return value
