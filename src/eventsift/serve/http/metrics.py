"""The service's figures, for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from eventsift.serve.scorer import Scorer

_SECONDS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics(Collector):
    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self.registry = scorer, CollectorRegistry()
        self._seconds = Histogram(
            "eventsift_request_latency_seconds",
            "Time from a request's headers to its answer.",
            ["route"],
            buckets=_SECONDS,
            registry=self.registry,
        )
        self._requests = Counter(
            "eventsift_requests", "Requests answered.", ["route", "status"], registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._seconds.labels(route).observe(seconds)
        self._requests.labels(route, status).inc()

    def collect(self) -> Iterator[Metric]:
        counts, live = self._scorer.counts, self._scorer.live
        scored, flagged = counts["rows", "scored"], counts["rows", "flagged"]
        yield CounterMetricFamily("eventsift_rows_scored", "Rows scored.", scored)
        yield CounterMetricFamily("eventsift_rows_flagged", "Rows flagged.", flagged)
        about = "The share of rows flagged since the start."
        yield GaugeMetricFamily("eventsift_flag_rate", about, flagged / max(scored, 1))
        for name, about, outcomes in (
            ("recorded", "Rows recorded.", ("new", "applied", "waiting", "updated")),
            ("repeated", "Rows that were already held, and did not count again.", ("held",)),
            ("late_events", "Rows older than one of their kind that came before.", ("late",)),
        ):
            family = CounterMetricFamily(f"eventsift_{name}", about, labels=["kind"])
            for kind in dict.fromkeys(("rows", "events", *live.kinds)):
                family.add_metric([kind], sum(counts[kind, outcome] for outcome in outcomes))
            yield family
        about = "Ids and categories that the fit never saw."
        family = CounterMetricFamily("eventsift_unseen_values", about, labels=["column"])
        for column in sorted({*live.scoring.watched, *self._scorer.unseen}):
            family.add_metric([column], self._scorer.unseen[column])
        yield family
