from hypothesis import given, settings
from hypothesis import strategies as st

from perfdive.views.fitting import WidthRange, fit_columns
from perfdive.views.table import Column

NAME = Column("name", "name", str, overflow="end")


def measure_column(column):
    return WidthRange(24, 24) if column.key == "name" else WidthRange(8, 8)


def create_run_columns(run_count, pinned=()):
    columns = [NAME]
    for index in range(run_count):
        run, is_pinned = f"r{index}", index in pinned
        columns.append(Column(run, run, str, run=run, group=run, role="value", is_pinned=is_pinned))
        if index:
            columns.append(
                Column(f"{run} delta", "delta", str, run=run, group=run, role="delta", is_pinned=is_pinned)
            )
    return [*columns, Column("n", "n", str, priority=1), Column("p", "p", str, priority=2)]


def list_titles(columns, width, cursor_key="name"):
    return [
        placed.column.title.strip()
        for placed in fit_columns(columns, measure_column, width, cursor_key).placed
    ]


def test_optional_columns_are_dropped_before_values():
    columns = create_run_columns(3)  # 24 cells for the name, and 10 for each other column
    assert list_titles(columns, 94) == ["name", "r0", "r1", "delta", "r2", "delta", "n", "p"]
    assert list_titles(columns, 93) == ["name", "r0", "r1", "delta", "r2", "delta", "p"]
    assert list_titles(columns, 74) == ["name", "r0", "r1", "delta", "r2", "delta"]
    assert list_titles(columns, 73) == ["name", "r0", "r1", "r2"]


def test_optional_columns_leave_a_third_of_the_width_to_a_long_name():
    def measure_long_name(column):
        return WidthRange(24, 80) if column.key == "name" else WidthRange(8, 8)

    columns = [NAME, *(Column(f"c{index}", "", str, priority=index) for index in range(12))]
    for width in range(80, 160, 7):
        placed = fit_columns(columns, measure_long_name, width, "name").placed
        assert placed[0].width >= width // 3 - 5  # the mark of the dropped columns has 5 cells


def test_chart_takes_unused_width_and_is_neither_navigable_nor_counted():
    columns = [*create_run_columns(1), Column("bar", "", str, priority=0, draw_chart=str)]
    wide, narrow = (fit_columns(columns, measure_column, width, "name") for width in (90, 55))
    assert wide.placed[-1].x + wide.placed[-1].width == 90 and len(wide.navigable) == 4
    assert (len(narrow.placed), narrow.hidden_right_count) == (4, 0)


def test_pinned_runs_stay_visible_while_others_scroll():
    columns = create_run_columns(10, pinned=(0, 7, 9))
    assert list_titles(columns, 80) == ["name", "r0", "r1", "r2", "r7", "r9"]
    assert list_titles(columns, 80, "r5") == ["name", "r0", "r4", "r5", "r7", "r9"]


def test_cursor_reaches_dropped_column():
    assert "n" in list_titles(create_run_columns(3), 74, "n")


@settings(max_examples=100)
@given(st.integers(1, 12), st.sets(st.integers(0, 11), max_size=3))
def test_wider_terminal_never_shows_fewer_runs(run_count, pinned):
    columns, previous_count = create_run_columns(run_count, pinned), 0
    for width in range(17, 200, 3):
        placed = fit_columns(columns, measure_column, width, "name").placed
        assert placed[-1].x + placed[-1].width <= width
        count = len({column.run for column, _, _ in placed} - {None})
        assert count >= previous_count
        previous_count = count


@settings(max_examples=60)
@given(
    st.integers(10, 90),
    st.lists(st.tuples(st.integers(1, 20), st.none() | st.integers(0, 4)), min_size=1, max_size=10),
)
def test_wider_terminal_shows_every_column_of_a_narrower_one(name_width, widths_and_priorities):
    columns = [
        NAME,
        *(Column(str(i), "", str, priority=item[1]) for i, item in enumerate(widths_and_priorities)),
    ]

    def measure_random_column(column):
        if column is NAME:
            return WidthRange(min(name_width, 22), name_width)
        return WidthRange(*[widths_and_priorities[int(column.key)][0]] * 2)

    previous_keys = set()
    for width in range(50, 220):
        keys = {
            column.key for column, _, _ in fit_columns(columns, measure_random_column, width, "name").placed
        }
        assert keys >= previous_keys
        previous_keys = keys
