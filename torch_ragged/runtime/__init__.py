"""The one executor: it turns the plan's work into batches, on threads and devices."""
