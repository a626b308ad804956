"""A stand-in for rows that a fit does not hold."""

from __future__ import annotations

from typing import Any, NoReturn

from dcjax.errors import DataError


class Absent:
    """Any use of it raises `message`, except reading the attributes that are `known`."""

    _message: str

    def __init__(self, message: str, **known: Any) -> None:
        vars(self).update(known, _message=message)

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise DataError(self._message)

    __call__ = __array__ = __len__ = __getitem__ = __getattr__ = _refuse
