"""From files to a fitted model, its folder on disk, and its scores."""
