import numpy as np
import pytest

from lit_rl.errors import UserError
from lit_rl.files import OUR_PICTURE, is_signed
from lit_rl.logs import inspect_log
from lit_rl.logs.checks.plot import draw_log

TABLE = "t,temp,heater\n0,1,5\n1,2,5\n2,,5\n3,4,5\n4,5,5\n60,6,5\n61,7,5\n"


def test_columns_episodes_and_dropped_rows_are_drawn(raw):
    temp, heater = draw_log(raw(TABLE, time="t")).axes
    assert heater.get_title("left") == "heater (action)"
    np.testing.assert_array_equal(temp.lines[0].get_ydata()[::2], [1, 2, np.nan, 4, 5, 6, 7])
    episodes, dropped = temp.collections
    assert [line[0, 0] for line in episodes.get_segments()] == [5]
    assert {x for x, y in dropped.get_paths()[0].vertices if y} == {2, 3}


def test_one_spike_shows_in_a_long_log(raw):
    rows = "".join(f"{900 if i == 7777 else 1},5\n" for i in range(20_000))
    line = draw_log(raw(f"temp,heater\n{rows}")).axes[0].lines[0].get_ydata()
    assert (len(line), line.max()) == (4000, 900)


def test_plot_replaces_a_file_only_when_asked_and_an_input_never(save, spec):
    path = spec(TABLE.replace("temp", r"$\bad{$"), observations=r"['$\bad{$']")
    picture = save("mine", "a.png")
    with pytest.raises(UserError, match="exists already"):
        inspect_log(path, str(picture))
    assert f"Plot: {picture}" in str(inspect_log(path, str(picture), overwrite=True))
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert is_signed(picture, OUR_PICTURE)
    table = save(TABLE, "table.png")
    with pytest.raises(UserError, match="this command reads it"):
        inspect_log(spec(files="table.png"), str(table), overwrite=True)
