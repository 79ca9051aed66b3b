"""Hear every change to a kind, with no record kept, and tell `kubectl describe` about some."""

import hookop


@hookop.on.event("configmaps", labels={"app": "shop"})
def config_changed(event, body, logger):
    logger.info("Heard %s", event["type"] or "the first list")
    if event["type"] != "DELETED" and not body.get("data"):
        hookop.warn(body, reason="Empty", message="The shop's ConfigMap holds nothing.")
