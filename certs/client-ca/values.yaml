tls:
  clientCaConfigMap: api-server-client-ca
