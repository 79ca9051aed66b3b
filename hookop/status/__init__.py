"""Where objects stand: for REST, the page, the command line and the `Reconciled` condition."""
