"""`fit` on the cluster: the pipeline's own, with Spark as its backend."""

from typing import Any

from eventsift.pipeline.fitting import Fitted, fit_model
from eventsift.pipeline.refitting import with_earlier
from eventsift.spark import als, boosting
from eventsift.spark.session import opened
from eventsift.tables import Source, columns_named, log_sources


class SparkLearners:
    """Spark's ALS, and XGBoost's estimators for Spark."""

    can_relearn, relearn = staticmethod(als.fits_in_memory), staticmethod(als.factorised)
    can_retrain, retrain = staticmethod(boosting.applies), staticmethod(boosting.boosted)


def fit(rows: Source, *, spark: Any = None, **given: Any) -> Fitted:
    options = with_earlier(given)[0]  # Bad options are refused before Spark takes time to start.
    inputs = rows, log_sources(options.events), options.test
    with opened(spark, inputs, columns_named(options)) as backend:
        given["join"] = backend.local_joins(options.join, keyed=True)
        given["test_join"] = backend.local_joins(options.test_join, keyed=False)
        return fit_model(rows, given, backend, SparkLearners())
