"""What a model knows of its tables, by which later files are typed and joined alike."""
