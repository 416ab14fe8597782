"""What one column's cells mean: ids, amounts, dates, durations and labels."""
