"""What a fitted model can tell: reasons for scores, rings of entities, and features to reuse."""
