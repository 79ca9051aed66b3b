"""The one place that speaks to the API server."""
