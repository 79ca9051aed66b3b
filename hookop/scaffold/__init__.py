"""What a user starts from: the project of `hookop new`, the chart, and the sources of the base image."""
