import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from perfdive.views.cells import get_plain_text
from perfdive.views.charts import (
    DeltaBar,
    Distribution,
    ValueBar,
    render_column_chart,
    render_columns,
    render_delta_bar,
    render_delta_chart,
    render_distributions,
    render_scatter_plot,
    render_value_chart,
)

VALUES = st.lists(st.integers(-1000, 1000).map(float), min_size=2, max_size=150)


def create_distribution(label, samples):
    return Distribution(label, pl.Series(sorted(samples), dtype=pl.Float64))


def test_delta_bars_are_proportional_and_on_the_side_of_their_sign():
    bars = [DeltaBar("up", 400, 0.5, "worse"), DeltaBar("down", -200, -0.25, "better")]
    up, down = (get_plain_text(line).split() for line in render_delta_chart(bars, 30))
    assert (up, down) == (["up", "+50.0%!", "│" + "━" * 10], ["down", "-25.0%✓", "━" * 5 + "│"])


def test_value_bars_start_at_zero():
    lines = render_value_chart([ValueBar("a", 10, "10"), ValueBar("b", 40, "40")], 22)
    assert [get_plain_text(line).count("━") for line in lines] == [4, 16]


def test_columns_stack_across_lines():
    assert render_columns([4, None, 2], 0, 4, 2) == ["█  ", "█ █"]


def test_distributions_share_one_axis():
    distributions = [create_distribution("a", [0, 0]), create_distribution("b", [5, 10])]
    lines = map(get_plain_text, render_distributions(distributions, "{:g}".format, 12, 0))
    assert list(lines) == ["a ▇_________", "b _____▄___▄", "  0       10"]


def test_long_label_goes_above_its_histogram():
    lines = map(
        get_plain_text,
        render_distributions([create_distribution("long label", [0, 10])], "{:g}".format, 12, 0),
    )
    assert list(lines) == ["long label", "▇__________▇", "0         10"]


def test_scatter_plot_puts_extremes_on_the_ticks():
    lines = map(get_plain_text, render_scatter_plot([1, 2, 3], ("a", "z"), "{:.0f}".format, 8, 4))
    assert list(lines) == ["3 │    •", "  │  •  ", "1 │•    ", "   a   z"]


@given(VALUES, st.integers(45, 120), st.integers(0, 40))
def test_charts_fit_their_width(values, width, height):
    points = [ValueBar(f"level {value}", value, "") for value in values]
    lines = [
        render_delta_bar(values[0], "worse", values[1:], width),
        *render_column_chart(points, (min(0, *values), max(values)), str, width, height),
        *render_scatter_plot(values, ("first", "last"), str, width, height),
        *render_distributions(
            [create_distribution("a", values), create_distribution("b", [])], str, width, height
        ),
    ]
    assert max(len(get_plain_text(line)) for line in lines) == width
