"""Fill in defaults and refuse bad writes. It needs the webhook, which `hookop dev` sets up."""

import hookop


@hookop.on.mutate("databases.example.com", operations=["CREATE"])
def defaults(spec, userinfo, patch):
    patch.metadata.annotations["example.com/created-by"] = userinfo["username"]
    if "size" not in spec:
        patch.spec["size"] = 1


@hookop.on.validate("databases.example.com", operations=["UPDATE"])
def never_shrink(old, spec, warnings):
    before, after = old.spec.get("size", 0), spec.get("size", 0)
    if after < before:
        raise hookop.AdmissionError(f"a database cannot shrink from {before} to {after} GiB", code=422)
    if after > 2 * before:
        warnings.append("more than doubling a database takes a while")
