"""Users' models: as arguments, as schemas, as kinds, and from one version to another."""
