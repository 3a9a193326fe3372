apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - ingress.yaml
  - disruption-budget.yaml
  - autoscaler.yaml
images:
  - name: agui-gateway
    newName: registry.example.com/agui-gateway
    newTag: 0.2.0
configMapGenerator:
  - name: agui-gateway
    files: [gateway.toml]
    options:
      # The gateway reloads a changed file by itself, so a new config needs no new pods.
      disableNameSuffixHash: true
