"""Works out that schema from the options and the tables given to `fit`."""
