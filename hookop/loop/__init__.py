"""The watch loop: watch, cache, queue, reconcile, write. It knows nothing of handlers."""
