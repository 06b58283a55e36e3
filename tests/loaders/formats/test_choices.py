"""Labels for the points of an experiment."""

import random

from hypothesis import given
from hypothesis import strategies as st

from perfdive.loaders.formats.parsing.choices import label_by_choices


def create_env_choices(**values):
    return {("choices", "env", key): str(value) for key, value in values.items()}


def test_flag_label_omits_key_and_constant_choices():
    points = [{("flags", "base_opt"): level, ("os",): "linux"} for level in ("-O2", "-O3")]
    assert label_by_choices(points) == ["-O2", "-O3"]


def test_non_flag_label_includes_key():
    points = [create_env_choices(CK_LWS_X=4, CK_LWS_Y=16), create_env_choices(CK_LWS_X=-8, CK_LWS_Y=4)]
    assert label_by_choices(points) == ["LWS_X=4 LWS_Y=16", "LWS_X=-8 LWS_Y=4"]


def test_keys_with_same_suffix_are_qualified():
    points = [{("a", "n"): "1", ("b", "n"): "2"}, {("a", "n"): "3", ("b", "n"): "4"}]
    assert label_by_choices(points) == ["a.n=1 b.n=2", "a.n=3 b.n=4"]


def test_constant_choices_give_empty_labels():
    assert label_by_choices([create_env_choices(A=1), create_env_choices(A=1)]) == ["", ""]
    assert label_by_choices([]) == []


def test_point_without_choices_is_labeled_default():
    assert label_by_choices([{}, {("unroll",): "-funroll-loops"}]) == ["default", "-funroll-loops"]


def test_labels_stay_short_when_dozens_of_flags_vary():
    generator = random.Random(1)
    flags = [f"-fsome-optimisation-{number}" for number in range(80)]
    points = [
        {("base",): "-O3", **{(flag,): flag for flag in generator.sample(flags, 25)}} for _ in range(300)
    ]
    labels = label_by_choices(points)
    assert len(set(labels)) == 300
    assert max(map(len, labels)) <= 50


KEYS = st.sampled_from([("a",), ("b", "a"), ("CK_a",), ("0",), ("a long name for a choice",)])
VALUES = st.sampled_from(["", "1", "-x", "-x -y", "-y", "default", "a=1", "x" * 40, "x" * 41, " 1"])


@given(st.lists(st.dictionaries(KEYS, VALUES), max_size=12))
def test_labels_are_equal_exactly_when_the_choices_are(points):
    labeled_points = list(zip(label_by_choices(points), points, strict=True))
    assert all(
        (label == other) == (point == other_point)
        for label, point in labeled_points
        for other, other_point in labeled_points
    )
