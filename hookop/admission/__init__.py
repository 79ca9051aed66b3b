"""The stamp, mutators and validators, and the webhook configurations that lead to them."""
