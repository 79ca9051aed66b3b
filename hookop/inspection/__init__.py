"""Reading where objects stand and triggering them, for the REST routes and the command line alike."""
