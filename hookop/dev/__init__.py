"""`hookop dev`: one process keeps a throwaway cluster, and replaces the operator's process at each save."""
