"""All that exists only for operators written for kopf (docs/guides/migrating-from-kopf.md)."""
