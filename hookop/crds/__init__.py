"""The CRDs of `hookop.kind` in a cluster: installing them, comparing them, and serving their conversions."""
