"""The CA and the serving certificate."""
