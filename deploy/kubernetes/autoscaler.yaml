apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: agui-gateway
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: agui-gateway
  minReplicas: 2
  # Each replica has its own pool of connections: keep the total within PostgreSQL's max_connections.
  maxReplicas: 5
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 60
  behavior:
    # A pod that stops cuts off the runs that outlast its drain, so shrink slowly.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - { type: Pods, value: 1, periodSeconds: 120 }
