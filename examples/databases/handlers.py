import hookop


@hookop.on.create("example.com", "v1", "databases")
@hookop.on.update("example.com", "v1", "databases")
async def provision(spec, name, logger):
    logger.info("Sizing %s to %s GiB", name, spec["size"])
    return {"size": spec["size"]}  # lands in status.provision


@hookop.on.delete("example.com", "v1", "databases")
async def deprovision(name, logger):
    logger.info("Dropping %s", name)
