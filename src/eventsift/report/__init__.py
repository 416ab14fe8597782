"""Pages for people. Each is one HTML file that opens offline."""
