image:
  # Build deploy/Dockerfile, and push it here.
  repository: registry.example.com/agui-gateway
  # The chart's appVersion if empty.
  tag: ""
  pullSecrets: []

# The text of gateway.toml, as with `--set-file config=my.toml`. If empty, the chart's own example is used.
# Pods reload it by themselves when it changes.
config: ""

# Each key of this Secret becomes a file in `secrets/`, beside the configuration.
secretName: agui-gateway

# Such as OpenTelemetry's variables, in a container's form.
env: []

# 5 s of preStop, 25 s of `server.drain`, and 10 s to store the runs that the drain cut off.
terminationGracePeriodSeconds: 40

resources:
  # No CPU limit: throttling would hold tokens back.
  requests: { cpu: "1", memory: 256Mi }
  limits: { memory: 1Gi }

# Each replica has its own pool of connections: keep the total within PostgreSQL's max_connections.
replicas: { min: 2, max: 5 }

# RollingUpdate leaves no gap. Use Recreate for an upgrade that changes the store's format, as CHANGELOG.md tells:
# it stops every old pod before it starts a new one.
strategy: RollingUpdate

host: agents.example.com

# A Gateway API route, made if it has a parent such as `{ name: public, namespace: gateways }`.
httpRoute:
  parentRefs: []

ingress:
  enabled: false
  className: nginx
  tlsSecretName: agui-gateway-tls
  # For ingress-nginx. docs/operations.md lists what any other controller must do.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-http-version: "1.1"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "60"
    nginx.ingress.kubernetes.io/proxy-body-size: 32m
    nginx.ingress.kubernetes.io/proxy-next-upstream: error timeout http_503 non_idempotent
    nginx.ingress.kubernetes.io/proxy-next-upstream-tries: "2"
