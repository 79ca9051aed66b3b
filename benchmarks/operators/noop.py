"""Five handlers that do nothing, for hookop and for kopf. The last one tells the benchmark that it ran."""

from common import ITEMS, framework, report

for number in range(4):

    @framework.on.create(*ITEMS, id=f"h{number}")
    @framework.on.update(*ITEMS, id=f"h{number}")
    async def nothing(**_):
        pass


@framework.on.create(*ITEMS, id="h4")
@framework.on.update(*ITEMS, id="h4")
async def last(name, spec, **_):
    report(name, spec["value"])
