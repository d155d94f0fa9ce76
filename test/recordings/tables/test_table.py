import gzip
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

from ood_monitor.errors import InputError
from ood_monitor.profile import Profile
from ood_monitor.recordings import Dropout, read_samples, stream_samples
from ood_monitor.recordings.tables import text as table_text

PROFILE = Profile(rate=10, state={"x": {}, "y": {}}, command={"u": {}})
STEPS = np.arange(30)
HEADER = "time,x,y,u"
ROWS = [f"{step / 10},{step - 3.5},{1000.25 + step},{step % 2}" for step in STEPS]
CLEAN_TABLE = "\n".join([HEADER, *ROWS, ""])
# The rows cross midnight, from the first of February to the second.
DATETIMES = [datetime(2024, 2, 1, 23, 59, 59) + timedelta(seconds=step / 10) for step in STEPS]


def make_table(header=HEADER, rows=ROWS):
    """Return the text of a table with this header line and these row lines."""
    return "\n".join([header, *rows, ""])


def make_table_with_times(name, stamps):
    """Return the clean table with its time column renamed to `name` and set to `stamps`."""
    rows = [f"{stamp},{row.partition(',')[2]}" for stamp, row in zip(stamps, ROWS, strict=True)]
    return make_table(f"{name},x,y,u", rows)


def make_table_with_dates(date_format, name="when"):
    """Return the clean table with `DATETIMES` in `date_format` as its time column."""
    return make_table_with_times(name, [timestamp.strftime(date_format) for timestamp in DATETIMES])


def make_table_with_cell(row, cell):
    """Return the clean table with `cell` as the x value at index `row`."""
    time, _, rest = ROWS[row].split(",", 2)
    return make_table(rows=[*ROWS[:row], f"{time},{cell},{rest}", *ROWS[row + 1 :]])


@pytest.fixture
def save_table(tmp_path):
    """A function that writes text or bytes to a CSV file and returns its path."""

    def write_content(content):
        path = tmp_path / "run.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


EQUIVALENT_TABLES = {
    "clean": CLEAN_TABLE,
    "gzip": gzip.compress(CLEAN_TABLE.encode()),
    "windows": "\ufeff" + CLEAN_TABLE.replace("\n", "\r\n"),
    "tabs": CLEAN_TABLE.replace(",", "\t"),
    "spaces": CLEAN_TABLE.replace(",", "   "),
    "space after comma": CLEAN_TABLE.replace(",", ", "),
    "decimal commas": CLEAN_TABLE.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN_TABLE.replace(",", ";").replace(".", ",").replace(";100", ";1.00"),
    "thousands commas": CLEAN_TABLE.replace(",", "\t").replace("\t100", "\t1,00"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN_TABLE.split()),
    "typographic minus": CLEAN_TABLE.replace("-", "\N{MINUS SIGN}"),
    "booleans": CLEAN_TABLE.replace(",1\n", ",TRUE\n").replace(",0\n", ",False\n"),
    "title": f"Run 7, lab,,\nRate,10,,\nExported,2024-02-01,,\n\n{CLEAN_TABLE}",
    "excel's hint": "sep=;\n" + CLEAN_TABLE.replace(",", ";"),
    "numpy's header": f"# saved by a script\n# {CLEAN_TABLE}",
    "units row": make_table(rows=["s,m,m,N", *ROWS]),
    "group row": f",State,State,Command\n{CLEAN_TABLE}",
    "empty rows": make_table(rows=[*ROWS[:5], "", ",,,", " ", "# a remark", *ROWS[5:], ",,,"]),
    "empty columns": CLEAN_TABLE.replace("\n", ",,\n"),
    "joined exports": make_table(rows=[*ROWS[:5], HEADER, *ROWS[5:]]),
    "remarks": make_table(f"{HEADER},note", [f'{row},"a, b\nc"' for row in ROWS]),
    "total row": f"{CLEAN_TABLE}Total,1,2,3\n",
    "cut short": f"{CLEAN_TABLE}3.0,26",
    "zero-filled end": CLEAN_TABLE + "\0" * 500,
    "index first": make_table(f",{HEADER}", [f"{step},{row}" for step, row in enumerate(ROWS)]),
    "unnamed unix time": make_table_with_times("", 1.7e9 + STEPS / 10),
    "unix milliseconds": make_table_with_times("stamp", 1_700_000_000_000 + STEPS * 100),
    "rostopic": make_table_with_times("%time", 5 * 10**9 + STEPS * 10**8),
    "plotjuggler": make_table_with_times("__time", 1.7e9 + STEPS / 10),
    "unit in the name": make_table_with_times("Time [us]", STEPS * 100_000),
    "unit from the rate": make_table_with_times("time", STEPS * 100),
    "seconds and nanoseconds": make_table_with_times(
        "sec,nanosec", [f"{step // 10},{step % 10}00000000" for step in STEPS]
    ),
    "row numbers": make_table_with_times("step", STEPS),
    "another language": make_table_with_times("Zeit", STEPS / 10),
    "serial days": make_table_with_times("time", 45323.9 + STEPS / 864_000),
    "iso": make_table_with_dates("%Y-%m-%dT%H:%M:%S.%fZ"),
    "day first": make_table_with_dates("%d/%m/%Y %H:%M:%S.%f"),
    "month first": make_table_with_dates("%m/%d/%Y %I:%M:%S.%f %p"),
    "month name": make_table_with_dates('"%b %d, %Y %H:%M:%S,%f"'),
    "date and time apart": make_table_with_dates("%d.%m.%y,%H:%M:%S.%f", "Date,Time"),
    "time of day": make_table_with_dates("%H:%M:%S.%f"),
    "minutes and seconds": make_table_with_dates("%M:%S.%f"),
    "changing offsets": make_table_with_times(
        "when",
        [
            timestamp.replace(tzinfo=timezone.utc).astimezone(
                timezone(timedelta(hours=step % 3 - 1.5))
            )
            for step, timestamp in enumerate(DATETIMES)
        ],
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_format_variants_give_the_same_samples(save_table, name):
    samples = read_samples(save_table(EQUIVALENT_TABLES[name]), PROFILE)
    np.testing.assert_allclose(samples.time, STEPS / 10, atol=1e-5)
    assert samples.state.tolist() == [[step - 3.5, 1000.25 + step] for step in STEPS]
    assert samples.applied[1:, 0].tolist() == (STEPS[:-1] % 2).tolist()
    assert samples.restart.tolist() == [True] + [False] * 29


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("", "is empty"),
        (HEADER, "no rows of numbers"),
        ("\n".join(ROWS), "has no header"),
        ("A title\n" + "\n".join(ROWS), "has no header"),
        (make_table("time,xx,y,u"), "no column 'x'; the nearest is 'xx'"),
        (make_table(f"{HEADER},x", [f"{row},1" for row in ROWS]), "more than one column named 'x'"),
        (make_table_with_cell(20, "#DIV/0!"), "line 22: '#DIV/0!' in 'x' is not a number"),
        (make_table_with_cell(20, "1,5"), "line 22: 5 cells, but the header has 4"),
        (make_table_with_times("time", [f"{step} ticks" for step in STEPS]), "'0 ticks' in 'time'"),
        (make_table(rows=ROWS[::-1]), "runs backward"),
        (make_table_with_dates("%Y-%m-%d"), "no time of day"),
        ("x\ty\tu\n" + "1,234\t1\t1\n" * 9, "line 2: '1,234' in 'x' may have a decimal mark"),
        ("x,y,u\n" + ",1,1\n" * 9, "the column 'x' has no values"),
        (CLEAN_TABLE.encode("utf-16"), "UTF-8"),
        (b"PK\x03\x04" + bytes(99), "save the table as CSV"),
        (gzip.compress(CLEAN_TABLE.encode())[:-30], "cut short"),
        ("1," * 20_000, "more than 10000 columns"),
        ("1" * 2**22, "has a line of over"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_unreadable_table_is_rejected_with_the_cause(save_table, content, expected_error):
    with pytest.raises(InputError, match=expected_error):
        read_samples(save_table(content), PROFILE)


def test_missing_file_and_directory_of_tables_are_rejected(save_table, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_samples(tmp_path / "absent.csv", PROFILE)
    with pytest.raises(InputError, match="name each recording"):
        read_samples(save_table(CLEAN_TABLE).parent, PROFILE)


@pytest.mark.parametrize("blank", ["", " ", "n/a"])
def test_a_blank_cell_keeps_the_value_before_it(save_table, blank):
    samples = read_samples(save_table(make_table_with_cell(10, blank)), PROFILE)
    assert samples.state[9:12, 0].tolist() == [5.5, 5.5, 7.5]


def test_nan_is_a_dropout(save_table):
    before, dropout, after = stream_samples(save_table(make_table_with_cell(10, "NaN")), PROFILE)
    assert (len(before), len(after), after.restart[0]) == (10, 19, True)
    assert dropout == Dropout(1.0, 1.1, "non-finite", ("x",))


def test_jittered_timestamps_give_one_sample_per_row(save_table):
    times = STEPS / 10 + np.random.default_rng(0).uniform(0, 0.095, 30)
    samples = read_samples(save_table(make_table_with_times("time", times)), PROFILE)
    np.testing.assert_allclose(samples.time, times - times[0])


@pytest.mark.parametrize("row", [0, 15])
def test_outlier_timestamp_does_not_shift_or_drop_other_samples(save_table, row):
    samples = read_samples(
        save_table(make_table_with_times("time", np.where(row == STEPS, 0, 1.7e9 + STEPS / 10))),
        PROFILE,
    )
    assert len(samples) >= 29
    assert samples.time[-1] == pytest.approx(2.9, abs=0.11)


def test_samples_are_independent_of_the_block_size(save_table, monkeypatch):
    path = save_table(EQUIVALENT_TABLES["remarks"])
    expected = read_samples(path, PROFILE)
    monkeypatch.setattr(table_text, "BLOCK_CHARACTER_COUNT", 150)
    np.testing.assert_array_equal(read_samples(path, PROFILE).rows, expected.rows)


def test_column_names_match_case_insensitively_unless_ambiguous(save_table):
    assert np.array_equal(
        read_samples(save_table(make_table("Time,X,Y,U")), PROFILE).state[:, 0], STEPS - 3.5
    )
    with pytest.raises(InputError, match="has 'AB' and 'Ab': which is 'ab'"):
        read_samples(save_table(make_table("time,AB,Ab,u")), Profile(rate=10, state={"ab": {}}))


@pytest.mark.parametrize("time", ["", "#DIV/0!", "#N/A", "#WERT!", "NaN", "#####"])
@pytest.mark.parametrize("row", [1, 20, 29])
def test_a_row_with_no_time_is_skipped_with_a_warning(save_table, caplog, time, row):
    times = [time if step == row else step / 10 for step in STEPS]
    samples = read_samples(save_table(make_table_with_times("time", times)), PROFILE)
    assert np.array_equal(samples.state[:, 0], np.delete(STEPS, row) - 3.5)
    assert f"1 row(s) with no time are skipped, the first on line {row + 2}" in caplog.text
