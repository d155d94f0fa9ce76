"""The monitor's process: scores the gate's samples and publishes verdicts."""

import json
import secrets
import sys
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, KeyValue
from std_msgs.msg import Float64MultiArray, String

from ood_monitor.detection.monitor import Monitor
from ood_monitor.detection.scorer import Scorer
from ood_monitor.errors import InputError
from ood_monitor.guard.events import Event
from ood_monitor.model import Model
from ood_monitor.protocol.alarm import WARNING_SCORE, Assessment
from ood_monitor.protocol.verdict import Verdict
from ood_monitor.ros import topics
from ood_monitor.ros.black_box import BlackBoxRecorder
from ood_monitor.ros.last_resort import GateFailover
from ood_monitor.ros.messages import (
    ERROR,
    OK,
    WARN,
    build_diagnostic,
    build_report,
    decode_samples,
    encode_verdict,
    parse_epoch_and_model,
)
from ood_monitor.ros.parameters import ModelLoader, load_model_from_parameters
from ood_monitor.ros.process import SpinningNode, run_node
from ood_monitor.signals.samples import Samples, get_row_width
from ood_monitor.utils.files import get_state_directory


class MonitorNode(SpinningNode):
    """The ROS node that runs the detectors, records black boxes and backs up a dead gate."""

    def __init__(self) -> None:
        super().__init__("ood_monitor")
        model = load_model_from_parameters(self)
        profile = model.profile
        depth = topics.compute_queue_depth(profile.rate)
        self._verdict_publisher = self.create_publisher(String, topics.VERDICTS, 10)
        self._score_publisher = self.create_publisher(DiagnosticArray, topics.SCORES, depth)
        self._alert_publisher = self.create_publisher(
            DiagnosticArray, topics.ALERTS, topics.ALERTS_QOS
        )
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, topics.DIAGNOSTICS, 10)

        self._activate_model(model, _create_warm_monitor(model))
        self._model_loader = ModelLoader(self, lambda: self._model, _create_warm_monitor)
        # By digest: the model that an unsupervised gate would restart with, and the latest loaded.
        self._loaded_models = {model.digest: (model, self._monitor)}
        self._initial_digest = model.digest
        self._latest_scores = np.empty(0)
        self._state_count = len(profile.state)
        self._row_width = get_row_width(len(profile.state), len(profile.command))
        self._unscored_messages: list[Float64MultiArray] = []
        self._verdict = Verdict(model.digest, epoch=-1, sample=-1)
        self._sender_id = secrets.token_hex(4)
        self._scored_count = 0
        self._latched_epoch: int | None = None
        self._black_box = BlackBoxRecorder(
            profile.guard.black_box,
            profile.rate,
            self._row_width,
            get_state_directory() / "black_box" / self.get_namespace().strip("/"),
            self.resolve_topic_name(topics.SAMPLES, only_expand=True),
        )

        # Created before the subscription, so that no sample waits while it compiles kernels.
        self._failover = GateFailover(self, model, self._alert_publisher)
        self.create_subscription(Float64MultiArray, topics.SAMPLES, self._on_sample, depth)
        self.create_subscription(DiagnosticArray, topics.ALERTS, self._on_alert, 10)
        self.spinner.schedule_periodic(
            0.1, lambda: self._report_save_outcomes(self._black_box.poll_saves(self.spinner.now))
        )
        self.spinner.schedule_periodic(0.1, self._poll_model_loader)
        self.spinner.schedule_periodic(1.0, self._publish_diagnostics)
        self.create_text_service(topics.DETECTORS, self._serialize_status)

    def prepare_shutdown(self) -> None:
        """Save any pending black box before the process ends."""
        self._report_save_outcomes(self._black_box.flush_saves())

    def _activate_model(self, model: Model, monitor: Monitor) -> None:
        """Score all further samples with `model` and its `monitor`."""
        self._model, self._monitor, self._scorer = model, monitor, Scorer(monitor, model.digest)

    def _poll_model_loader(self) -> None:
        """Store a newly loaded model for the gate's switch; drop others but the initial one."""
        if loaded := self._model_loader.take_loaded_model():
            initial = {self._initial_digest: self._loaded_models[self._initial_digest]}
            self._loaded_models = initial | {loaded[0].digest: loaded}

    def _serialize_status(self) -> str:
        """Return the latest scores, mutes, loader status and black box files as a JSON object."""
        return json.dumps(
            {
                "scores": dict(
                    zip(self._monitor.detectors, self._latest_scores.tolist(), strict=False)
                ),
                "muted": self._model.profile.detection.mute,
                "switching": self._model_loader.status,
                "black_boxes": self._black_box.list_files(),
            }
        )

    def _on_sample(self, message: Float64MultiArray) -> None:
        """Queue a sample message, and schedule the scoring of the queue."""
        # Samples that have queued up are scored as one block, which is how a backlog clears.
        if not self._unscored_messages:
            self.spinner.defer_call(self._score_pending_samples)
        self._unscored_messages.append(message)

    def _score_pending_samples(self) -> None:
        """Score the queued samples, and publish one verdict per batch of equal epoch and model.

        A new epoch activates the loaded model that it names. Scored samples also go to the black
        box and to `_report_assessment`.
        """
        if self._verdict.epoch < 0:
            self.get_logger().info(f"scoring, with {', '.join(self._monitor.detectors)}")
        messages, self._unscored_messages = self._unscored_messages, []
        for (epoch, digest, row_width), block in groupby(messages, _get_batch_key):
            if epoch != self._verdict.epoch and digest in self._loaded_models:
                self._activate_model(*self._loaded_models[digest])
            if row_width != self._row_width:
                # These can't be scored, but the verdict's digest lets the gate report the mismatch.
                self._publish_verdict(self._verdict._replace(epoch=epoch))
                continue
            samples = decode_samples(list(block), self._state_count)
            verdict, assessment = self._scorer.score(samples, epoch)
            self._publish_verdict(verdict)
            self._black_box.append_rows(samples.rows)
            if assessment:
                self._report_assessment(samples, assessment)

    def _publish_verdict(self, verdict: Verdict) -> None:
        """Publish `verdict`, and keep it as the latest."""
        self._verdict = verdict
        self._verdict_publisher.publish(encode_verdict(self._sender_id, verdict))

    def _report_assessment(self, samples: Samples, assessment: Assessment) -> None:
        """Schedule black boxes for alarms and warnings, and publish scores if subscribed to.

        Also stores the latest scores and counts `samples`, for the status and diagnostics.
        """
        self._scored_count += len(samples)
        self._latest_scores = assessment.scores[-1]
        for warning in assessment.warnings:
            self._black_box.schedule_save(
                self.spinner.now, f"{Event.WARNING.value}: {warning}", is_warning=True
            )
        for alarm in assessment.alarms:
            self._black_box.schedule_save(self.spinner.now, str(alarm))
        if self._score_publisher.get_subscription_count():
            for number, scores in zip(samples.number, assessment.scores.tolist(), strict=True):
                values = dict(zip(self._monitor.detectors, scores, strict=True))
                level = WARN if max(scores) >= WARNING_SCORE else OK
                self._score_publisher.publish(
                    build_report(self, "scores", level, f"{number:.0f}", values)
                )

    def _on_alert(self, alert: DiagnosticArray) -> None:
        """Schedule a black box for an epoch's first error-level alert; in shadow, for each."""
        for status in alert.status:
            # Outside shadow mode, save only the first latch of an epoch, so that later alerts
            # can't evict its file.
            in_shadow = KeyValue(key="shadow", value="True") in status.values
            if status.level == ERROR and (in_shadow or self._latched_epoch != self._verdict.epoch):
                self._latched_epoch = self._verdict.epoch
                self._black_box.schedule_save(self.spinner.now, status.message)

    def _report_save_outcomes(self, outcomes: Iterable[Path | InputError]) -> None:
        """Log each black box save, and publish an alert for each that failed."""
        for outcome in outcomes:
            if isinstance(outcome, Path):
                self.get_logger().info(f"black box saved: {outcome}")
            else:
                self.get_logger().warning(f"black box not saved: {outcome}")
                self._alert_publisher.publish(
                    build_report(
                        self, "black box not saved", WARN, f"black box not saved: {outcome}", {}
                    )
                )

    def _publish_diagnostics(self) -> None:
        """Publish the detectors' status on /diagnostics, and reset the per-second sample count."""
        verdict, scored_count, self._scored_count = self._verdict, self._scored_count, 0
        if verdict.error or self._failover.cause:
            level, summary = ERROR, verdict.error or self._failover.cause
        elif not scored_count:
            level, summary = WARN, "no samples from the gate"
        elif verdict.score >= 1:
            level, summary = WARN, verdict.alarm
        elif verdict.warned:
            level, summary = WARN, verdict.warning
        else:
            level, summary = OK, "scoring"
        values = {
            "score": verdict.score,
            "samples a second": scored_count,
            "model": verdict.model,
            "false alarms": self._model.detection.calibration.summary,
            "muted": ", ".join(self._model.profile.detection.mute),
        }
        self._diagnostics_publisher.publish(
            build_diagnostic(self, "detectors", level, summary, values)
        )


def _create_warm_monitor(model: Model) -> Monitor:
    """Return a `Monitor` for `model` whose kernels are already compiled."""
    monitor = Monitor(model)
    monitor.warm_up()
    return monitor


def _get_batch_key(message: Float64MultiArray) -> tuple[int, str, int]:
    """Return the (epoch, model digest, row width) that the samples of one batch share."""
    return *parse_epoch_and_model(message), len(message.data)


def main() -> int:
    """Run the monitor node until a stop signal, and return the process's exit code."""
    return run_node(MonitorNode)


if __name__ == "__main__":
    sys.exit(main())
