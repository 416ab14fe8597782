"""The PyTorch learners."""
