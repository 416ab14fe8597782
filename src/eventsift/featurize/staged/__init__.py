"""Features of partitioned tables: events and questions meet by key, a stage at a time.

`eventsift.pipeline.large.execution` runs the stages, on one machine's disk or on Spark.
"""
