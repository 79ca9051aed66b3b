"""Validation and mutation."""

import kopf
from journal import note


@kopf.on.validate("tickets", operation="CREATE")
def check(name, spec, operation, dryrun, userinfo, warnings, subresource, **_):
    note("check", name, spec=spec, operation=operation, dryrun=dryrun, user=userinfo["username"], sub=subresource)
    if spec["seats"] > 4:
        raise kopf.AdmissionError("too many seats", code=422)
    if spec["seats"] == 4:
        warnings.append("that is a full car")


@kopf.on.mutate("tickets", ignore_failures=True)
def default(spec, patch, **_):
    if "class" not in spec:
        patch.spec["class"] = "second"
