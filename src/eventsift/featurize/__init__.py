"""Feature specs, the engine that computes them, and the families that propose them."""

from eventsift.featurize import kinds as kinds  # Importing it fills the catalogue.
