"""The watch loop: informers fill the stores and the queue, and workers reconcile and write. It knows no handler."""
