"""Which learners are used, how they are blended, and their training."""
