"""Create an object with your own client, so that it goes when its owner does. `on.sync` would also keep it so."""

import os

from kubernetes_asyncio import client, config

import hookop


@hookop.on.create("databases.example.com")
async def publish(body, name, namespace):
    address = client.V1ConfigMap(data={"host": f"{name}.{namespace}.svc"})
    hookop.adopt(address, strict=True)
    async with await config.new_client_from_config(os.environ.get("KUBECONFIG")) as api:
        try:
            await client.CoreV1Api(api).create_namespaced_config_map(namespace, address)
        except client.ApiException as error:
            if error.status != 409:  # handlers run at least once, so it may be there already
                raise
    hookop.info(body, reason="Published", message=f"Its address is in the ConfigMap {name}.")
