"""What is done to a cluster before an operator's first start, and after its last."""
