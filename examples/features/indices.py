"""Look other objects up by a key of your own, with no request to the API server."""

import hookop


@hookop.on.index("databases.example.com", field="spec.team")
def by_team(spec, name):
    return {spec["team"]: name}


@hookop.on.create("configmaps", labels={"team": hookop.PRESENT})
def list_databases(labels, patch, by_team: hookop.Index):
    patch["data"] = {"databases": ",".join(sorted(by_team.get(labels["team"], [])))}
