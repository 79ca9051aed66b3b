"""Split a handler into steps, so that a retry repeats only those that failed."""

import hookop


@hookop.on.create("databases.example.com")
@hookop.on.update("databases.example.com")
def users(spec):
    for user in spec.get("users", []):
        hookop.register(grant, id=user, param=user)


def grant(param, logger):
    logger.info("Granting %s access", param)
    return "granted"  # lands in status["users/<user>"]
