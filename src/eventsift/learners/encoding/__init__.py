"""Turns numbers and ids into inputs for the learners that are not trees."""
