"""The search for features. The families propose them, and held-out rows decide."""
