"""The learners made of decision trees: three boosting libraries and a forest."""
