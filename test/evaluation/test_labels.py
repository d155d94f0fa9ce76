import pytest

from ood_monitor.errors import InputError
from ood_monitor.evaluation.labels import LabeledFault, read_labels

RECORDINGS = ["bags/a.csv", "bags/b/"]


@pytest.fixture
def label_reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_content(content, recordings=RECORDINGS):
        path = tmp_path / "labels.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path, recordings)

    return read_content


@pytest.mark.parametrize(
    "content",
    [
        "recording,onset\nbags/a.csv,1.5\nbags/b,\n",
        "recording,onset,end\na.csv,1.5\n",
        "\ufeffRecording;Onset\r\na;1,5\r\n;\r\n\r\nb;\r\n",
        "Flights in May\n\nfile\tfault\tonset\na.csv\tengine, left\t1.5\nb\t\t\n",
        '"onset", "recording"\n"1,5", "./bags/a.csv"\n1.5, a.csv',
        "recording,onset\na.csv,1.5\nb,\nnot_replayed,7\n",
    ],
)
def test_common_csv_dialects_give_the_same_labels(label_reader, content):
    assert label_reader(content) == [[LabeledFault(1.5)], []]


def test_a_recording_can_have_several_faults(label_reader):
    assert label_reader("recording,onset,end\nb,9,\nb,2,3\n") == [
        [],
        [LabeledFault(2, 3), LabeledFault(9)],
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.csv,1.5\n", "needs a header"),
        ("", "needs a header"),
        ("recording,onset\na.csv,soon\n", "line 2: 'soon' is not a number"),
        ("recording,onset\n\na.csv,nan\n", "line 3: 'nan' is not a number"),
        ("recording,onset\na.csv,1,5\n", "more cells"),
        ("recording,onset\n,1\n", "names no recording"),
        ("recording,onset\na\0,1\n", "line 2: "),
        ("recording,onset,end\na.csv,5,4\n", "before its onset"),
        ("recording,onset\naa.csv,1\nb,\n", "aa.csv matches no recording"),
        ("recording,onset\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_invalid_label_file_is_rejected_with_the_cause(label_reader, content, cause):
    with pytest.raises(InputError, match=cause):
        label_reader(content)


def test_a_name_that_matches_two_recordings_is_rejected(label_reader):
    same_name_paths = ["may/run.csv", "june/run.csv"]
    assert label_reader("recording,onset\njune/run,2\n", same_name_paths) == [[], [LabeledFault(2)]]
    with pytest.raises(InputError, match="could be"):
        label_reader("recording,onset\nrun.csv,2\n", same_name_paths)
