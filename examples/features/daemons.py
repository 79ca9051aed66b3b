"""Keep something running for as long as each object exists."""

import hookop


@hookop.on.daemon("databases.example.com", cancellation_backoff=5, cancellation_timeout=5)
async def replicate(spec, stopped: hookop.DaemonStopped, logger):
    while not stopped:
        logger.info("Shipping the log of a %s GiB database", spec["size"])  # spec follows the object
        await stopped.wait(10)
    logger.info("Shipping the last of it")  # the object is held until this returns
