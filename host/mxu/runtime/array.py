"""Arrays that stay in a device's memory."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mxu.ir.tensor import DType
from mxu.runtime.heap import Allocation
from mxu.runtime.readable import Readable
from mxu.runtime.session import Session
from mxu.spec.formats import to_words, words_for
from mxu.support.errors import InputError


class Array(Readable):
    """float32, bfloat16, int8 or uint8 numbers in a device's memory. Get one from `Device.array`.

    No call changes an array. Its memory is free again once it and its transposes are gone.
    Its operators and methods, but for `T` and `mT`, read it back and work on the host, so their
    results are numpy's. To compute on the device, pass it to a `Device`'s call or to `mxu.jit`.
    """

    def __init__(
        self,
        session: Session,
        place: Allocation,
        stored_shape: tuple[int, ...],
        dtype: DType,
        order: tuple[int, ...] | None = None,
    ) -> None:
        self._session, self._place = session, place
        self._stored_shape, self._dtype = stored_shape, dtype
        self._order = tuple(range(len(stored_shape))) if order is None else order
        self._read_ahead: NDArray[Any] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self._stored_shape[axis] for axis in self._order)

    @property
    def dtype(self) -> np.dtype[Any]:
        """float32, bfloat16, int8 or uint8."""
        return self._dtype

    @property
    def address(self) -> int:
        """Where it starts in memory, in 16-bit words, for the programs of `Device.run`.

        The numbers lie row by row as they were stored, before any transpose.
        """
        return self._place.address

    @property
    def T(self) -> "Array":
        """The same memory with the axes reversed."""
        return self._ordered(self._order[::-1])

    @property
    def mT(self) -> "Array":
        """The same memory with the last two axes swapped."""
        return self._ordered((*self._order[:-2], *reversed(self._order[-2:])))

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        if (ahead := self._read_ahead) is not None:
            self._read_ahead = None
            return ahead
        return self._read(0, self.size).reshape(self._stored_shape).transpose(self._order)

    def block_until_ready(self) -> Self:
        """Wait for the run that computes it, which `Device.overlap` may have only started."""
        self._read(0, 0)
        return self

    def __getitem__(self, index: Any) -> Any:
        """Only the stretch of memory from the first number chosen to the last is read."""
        places = np.broadcast_to(0, self.shape)[index]
        for axis, counts in zip(self._order, np.indices(self.shape, sparse=True), strict=True):
            stride = math.prod(self._stored_shape[axis + 1 :])
            places = places + stride * np.broadcast_to(counts, self.shape)[index]
        first, end = (int(places.min()), int(places.max()) + 1) if places.size else (0, 0)
        return self._read(first, end)[places - first]

    def __copy__(self) -> "Array":
        with self._session.turn(payer="nobody"):
            return fill(empty(self._session, self.shape, self.dtype, "the copy"), self.numpy())

    def __deepcopy__(self, memo: object) -> "Array":
        return self.__copy__()

    def __repr__(self) -> str:
        return f"mxu.Array(shape={self.shape}, dtype={self.dtype.name})"

    def _read(self, first: int, end: int) -> NDArray[Any]:
        """These of its numbers, in the order in which they are stored."""
        session = self._session
        skipped, odd = divmod(first * self.dtype.itemsize, 2)  # A byte may lie in half a word.
        with session.turn(payer="last call"):
            session.wait(self._place)
            count = words_for(end, self.dtype) - skipped
            words = session.target.read(self.address + skipped, count)
        return words.view(self.dtype)[odd:][: end - first]

    def _ordered(self, order: tuple[int, ...]) -> "Array":
        return Array(self._session, self._place, self._stored_shape, self.dtype, order)


Given = Array | NDArray[Any]


class StoredLayout(NamedTuple):
    """An array is its row-major memory, with the axes put in `order`."""

    stored_shape: tuple[int, ...]
    order: tuple[int, ...]
    dtype: DType


def empty(session: Session, shape: tuple[int, ...], dtype: DType, what: str) -> Array:
    return Array(session, session.allocate(words_for(math.prod(shape), dtype), what), shape, dtype)


def fill(array: Array, values: NDArray[Any]) -> Array:
    """Round `values` and send them to an array that `empty` has just made."""
    array._session.target.write(array.address, to_words(values, array.dtype))
    return array


def read_ahead(array: Array) -> None:
    """Read it back now, for its next `numpy`."""
    array._read_ahead = array.numpy()


def place_of(array: Array) -> Allocation:
    return array._place


def device_session(array: Array) -> Session:
    return array._session


def taken_over(array: Array) -> Allocation:
    """The memory of an array, which can then no longer be used."""
    return array._place.handed_over()


def require_own(session: Session, array: Array, what: str) -> None:
    if array._session is not session:
        raise InputError(f"{what} is on another device")


def is_row_major(array: Array) -> bool:
    moved = [axis for axis in array._order if array._stored_shape[axis] != 1]
    return moved == sorted(moved)


def layout_of(array: Array) -> StoredLayout:
    return StoredLayout(array._stored_shape, array._order, array.dtype)
