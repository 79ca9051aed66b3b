"""All that exists only for operators written for kopf (docs/migrating-from-kopf.md)."""
