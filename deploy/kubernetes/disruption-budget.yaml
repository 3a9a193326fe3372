apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agui-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: agui-gateway
