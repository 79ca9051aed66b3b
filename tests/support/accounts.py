"""ServiceAccounts with real tokens."""


def rule(resources, verbs, group="test.example"):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def grant(cluster, account, rules, *, cluster_wide=False):
    """Give the account exactly these rules; calling it again replaces them."""
    kind, name = ("ClusterRole", f"{cluster.namespace}-{account}") if cluster_wide else ("Role", account)
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": cluster.namespace}],
    }
    cluster.apply(head | {"kind": kind, "rules": rules}, head | {"kind": f"{kind}Binding"} | binding)


def token_for(cluster, account, rules=(), *, cluster_wide=False):
    cluster.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})
    if rules:
        grant(cluster, account, list(rules), cluster_wide=cluster_wide)
    url = cluster.url("serviceaccounts", account, subresource="token")
    return cluster.request("POST", url, {"spec": {}})["status"]["token"]
