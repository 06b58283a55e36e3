from dataclasses import field, replace

from perfdive.immutable import identity_class, value_class


@value_class
class Range:
    start: int
    end: int = field(default=0, repr=False)


@identity_class
class Buffer:
    values: list


def test_value_class_is_compared_and_hashed_by_its_fields():
    assert len({Range(1, 2), Range(1, 2), Range(1, 3)}) == 2
    assert replace(Range(1, 2), end=3) == Range(1, 3)
    assert repr(Range(1, 2)) == "Range(start=1)"


def test_identity_class_is_compared_and_hashed_by_its_identity():
    buffer = Buffer([1])
    assert len({buffer, buffer, Buffer([1])}) == 2
    assert repr(buffer) == "Buffer(values=[1])"
