import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nptdms import ChannelObject, TdmsWriter

from labgi import LabgiError, load_measurement
from labgi.files.choices import ImportOptions
from labgi.files.formats import open_arrays
from labgi.files.readings import table_readings

VALUES = [5.25, 1234.5, -0.125, 3.0, 2.0625, 7.5, 0.75, 4.03125] * 3


def buckets_in(path, *column):
    (found,) = table_readings(
        open_arrays(path), ImportOptions(column=column, gaps="ignore", numbers="none"), str(path)
    )
    return found.values.tolist()


def buckets_of(tmp_path, text, *column):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    return buckets_in(path, *column)


@given(
    values=st.lists(st.integers(-(10**7), 10**7), min_size=20, max_size=40, unique=True),
    style=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), (" ", "."), (" ", ",")]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], ["Run 7, on 3 May"], ["Exposure: 100", ""], ["# 2024 data"]]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_any_way_of_saving_a_table_gives_its_numbers(tmp_path_factory, values, style, line_end, title, flags):
    (separator, point), (header, index, mark, blank) = style, flags
    values = [value / 1000 for value in [50, -3, 70, *values]]
    rows = [
        [str(number)] * index + [f"{value:.3f}".replace(".", point)] for number, value in enumerate(values)
    ]
    lines = title + [separator.join(row) for row in [["index"] * index + ["volts"]] * header + rows]
    if blank:
        lines.insert(len(lines) - 5, "")
    text = "\ufeff" * mark + line_end.join(lines)
    assert buckets_of(tmp_path_factory.mktemp("table"), text) == pytest.approx(values, rel=1e-14)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(f"np.float64({value})" for value in VALUES),
        str(VALUES),
        "\t".join(map(str, VALUES)),
        ",0\n" + "\n".join(f"{i},{value}" for i, value in enumerate(VALUES)),
        "when,bucket,monitor\n"
        + "\n".join(f"2024-05-01 10:00:{i:02},{v},{v % 2}" for i, v in enumerate(VALUES)),
        "i,pd\n" + "\n".join(f'{i},"{str(value).replace(".", ",")}"' for i, value in enumerate(VALUES)),
        "# t pd\n" + "\n".join(f"  {i * 0.1:.18e}   {value:.18e}" for i, value in enumerate(VALUES)),
        "LECROY,1,Waveform\nSegment,TrigTime\n#1,03-May-2024\nTime,Ampl\n"
        + "\n".join(f"{i}e-9,{value}" + "\n# lens moved" * (i == 9) for i, value in enumerate(VALUES)),
    ],
    ids=["numpy-repr", "list", "one-row", "pandas", "timestamps", "quoted-commas", "savetxt", "comments"],
)
def test_what_scripts_write(tmp_path, text):
    assert buckets_of(tmp_path, text) == VALUES


@pytest.mark.parametrize("row", [0, 3, 23])
@pytest.mark.parametrize("cell", ["", "NaN", "#DIV/0!", "about 3", "OVLD", "9.9E+37"])
def test_a_cell_with_no_number_is_a_missing_shot_in_a_named_line(tmp_path, cell, row):
    lines = [f"{i},{cell if i == row else value}" for i, value in enumerate(VALUES)]
    (tmp_path / "b.csv").write_text("\n".join(["A title", "index,bucket", *lines]))
    found = load_measurement(tmp_path / "b.csv", "raster", shape=(4, 6), column_major=False)
    np.testing.assert_array_equal(found.buckets, np.where(np.arange(24) == row, np.nan, VALUES))
    assert f"line {row + 3}." in next(each.text for each in found.notices if each.code == "missing")


@pytest.mark.parametrize("row", [0, 3, 23])
@pytest.mark.parametrize("cell", ['"1,234.5"', "1,234.5"])
def test_a_thousands_separator_names_its_line(tmp_path, cell, row):
    lines = [f"{i},{cell if i == row else value}" for i, value in enumerate(VALUES)]
    with pytest.raises(LabgiError, match=f"line {row + 3}"):
        buckets_of(tmp_path, "\n".join(["A title", "index,bucket", *lines]))


@pytest.mark.parametrize("row", ["", "index,bucket", ","])
def test_an_index_shows_that_a_row_without_numbers_is_no_shot(tmp_path, row):
    lines = [f"{i},{value}" for i, value in enumerate(VALUES)]
    (tmp_path / "b.csv").write_text("\n".join(["index,bucket", *lines[:9], row, *lines[9:], row]))
    assert load_measurement(tmp_path / "b.csv", "raster", shape=(5, 5)).buckets.tolist() == VALUES


def test_negative_numbers_in_brackets_are_not_taken_for_missing_readings(tmp_path):
    cells = [f"{i},({value})" if i % 5 == 1 else f"{i},{value}" for i, value in enumerate(VALUES)]
    with pytest.raises(LabgiError, match=r"line 3: bucket holds '\(1234.5\)'"):
        buckets_of(tmp_path, "\n".join(["index,bucket", *cells]))


def test_a_total_is_not_a_shot(tmp_path):
    with pytest.raises(LabgiError, match="Total"):
        buckets_of(
            tmp_path, "\n".join(["index,bucket", *(f"{i},{v}" for i, v in enumerate(VALUES)), "Total,9"])
        )


def test_a_comma_that_may_mean_thousands_is_not_guessed(tmp_path):
    with pytest.raises(LabgiError, match="thousands"):
        buckets_of(tmp_path, "i;counts\n0;987\n1;1,234\n2;1,002\n3;950\n")


def test_a_column_is_found_by_its_name_in_any_case(tmp_path):
    text = "shot,PD 1,PD 2\n" + "\n".join(f"{i},{value},{-value}" for i, value in enumerate(VALUES))
    assert buckets_of(tmp_path, text, "pd 2") == [-value for value in VALUES]


def test_a_workbook_with_a_sheet_of_notes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Aligned in the morning"])
    sheet = book.create_sheet("data")
    for row in [["Run 3; lens B"], [], ["shot", "signal"], *enumerate(VALUES)]:
        sheet.append(row)
    book.save(tmp_path / "run.xlsx")
    assert buckets_in(tmp_path / "run.xlsx") == VALUES


def test_tdms_segments_are_joined_and_a_cut_file_is_refused(tmp_path):
    path = tmp_path / "run.tdms"
    with TdmsWriter(path) as writer:
        for part in (VALUES[:10], VALUES[10:]):
            writer.write_segment([ChannelObject("DAQ", "ai0", np.array(part))])
    assert buckets_in(path) == VALUES
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(LabgiError, match="cut short"):
        buckets_in(path)


@pytest.mark.parametrize(
    ("name", "column", "count", "first", "last"),
    [
        ("scope_0.csv", ["1"], 2000, -402.01005e-6, -201.00502e-6),
        ("scope_0.csv", ["2"], 2000, -201.00502e-6, -201.00502e-6),
        ("TEK0000.CSV", [], 2500, -0.0092, -0.0096),
        ("short.lvm", ["Response"], 10, 1.204792, 1.212775),
        ("multi_time_column.lvm", ["Acceleration"], 3, 0.532608, 0.467541),
        ("with_comments.lvm", ["Temperatura"], 9, 5.479238, 5.407475),
        ("raw1.tdms", ["Second Chan"], 2000, 1.03030488, None),
        ("big_endian.tdms", ["Phase sweep"], 3500, 0.0, None),
        ("../ghost/dmd_buckets.txt", [], 4000, 5.323987466232322, None),
    ],
)
def test_real_instrument_files(shared_data, name, column, count, first, last):
    values = buckets_in(shared_data / "instruments" / name, *column)
    assert (len(values), values[0]) == (count, pytest.approx(first))
    assert last is None or values[-1] == pytest.approx(last)


def test_labview_segments_are_joined_whatever_blank_lines_surround_them(tmp_path):
    lines = ["LabVIEW Measurement\t", "Separator\tTab", "Decimal_Separator\t,", "***End_of_Header***\t"]
    for part in (VALUES[:10], VALUES[10:]):
        lines += ["\t", "Channels\t1\t", "***End_of_Header***\t\t", "X_Value\tVolts\tComment"]
        lines += [f"{i}\t{value}".replace(".", ",") for i, value in enumerate(part)] + ["", ""]
    (tmp_path / "run.lvm").write_text("\n".join(lines))
    (tmp_path / "run.lvm.pkl").write_text("lvm_read.read would unpickle this")
    assert buckets_in(tmp_path / "run.lvm") == VALUES
