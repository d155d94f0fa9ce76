import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

from support.replays import MARKUP, get_trained_model, make_table, to_samples

from ood_monitor.evaluation import report
from ood_monitor.evaluation.labels import LabeledFault
from ood_monitor.evaluation.metrics import evaluate_replay
from ood_monitor.evaluation.replay import ReplayResult, replay_stream
from ood_monitor.recordings import Dropout, with_arrivals


class ReportParser(HTMLParser):
    """Collects a report's visible `text`, its `tags`, and the strings in each of its `plots`."""

    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.plots = "", set(), []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert attributes.get("href", "#").startswith("#")
        if "src" in attributes:
            kind, content = attributes["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            figure = ElementTree.fromstring(base64.b64decode(content))
            self.plots.append({word.strip() for word in figure.itertext()})


def test_the_replay_report_shows_scores_alarms_and_gaps_and_escapes_names(tmp_path):
    rows = make_table(6, 1, fault_at=4)
    rows[280, 3] = 10
    blocks = [*with_arrivals(to_samples(rows)), Dropout(6.0, 7.0, "gap")]
    replay = replay_stream(get_trained_model(), "<script>é\udcff</script>", blocks, traced=True)
    results = [
        (replay, evaluate_replay(replay, [LabeledFault(4)])),
        (ReplayResult("lost", error="<b>unreadable"), None),
    ]
    report.write_replay_report(get_trained_model(), results, tmp_path / "page.html")
    page = ReportParser(tmp_path / "page.html")
    assert {"measured", "expected", "usual error"} <= page.plots[0]
    assert {"score", "alarm threshold", "gap", "limited", "labelled fault"} <= page.plots[-1]
    assert any(alarm.subject and alarm.sentence in page.text for alarm in replay.alarms)
    for text in (MARKUP, "<script>é", "<b>unreadable", "no samples until 7.00 s", "caught: 1 of 1"):
        assert text in page.text
    assert not page.tags & {"script", "b", "link"}


def test_recordings_with_alarms_are_plotted_first_under_the_plot_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_PLOTTED_RECORDING_COUNT", 1)
    runs = [with_arrivals(to_samples(make_table(3, 1, fault_at))) for fault_at in (None, 2)]
    results = [(replay_stream(get_trained_model(), "run", run, traced=True), None) for run in runs]
    report.write_replay_report(get_trained_model(), results, tmp_path / "page.html")
    page = ReportParser(tmp_path / "page.html")
    assert "alarm" in page.plots[0]
    assert page.text.count("no room for more plots") == 1


def test_the_calibration_report_shows_the_highest_block_and_the_summary(tmp_path):
    report.write_calibration_report(get_trained_model(), tmp_path / "page.html")
    page = ReportParser(tmp_path / "page.html")
    calibration = get_trained_model().detection.calibration
    _, start, end = calibration.block_spans[calibration.held_out_scores.max(axis=1).argmax()]
    assert "alarm threshold" in page.plots[0] and f"{start:.1f} to {end:.1f}" in page.text
    assert calibration.summary in page.text
    assert f"<b>{MARKUP}.csv" in page.text
