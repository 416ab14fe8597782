"""Splits, metrics, thresholds and calibration."""
