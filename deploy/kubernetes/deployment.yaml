apiVersion: apps/v1
kind: Deployment
metadata:
  name: agui-gateway
spec:
  # The autoscaler sets the number of replicas.
  # For an upgrade that changes the store's format, scale to 0 first. docs/operations.md has the commands.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: agui-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agui-gateway
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      # 5 s of preStop, 25 s of `server.drain`, and 10 s to store the runs that the drain cut off.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: agui-gateway
      containers:
        - name: gateway
          image: agui-gateway
          args: [--config, gateway.toml]
          workingDir: /etc/agui-gateway
          ports:
            - name: http
              containerPort: 8080
            - name: admin
              containerPort: 9090
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # The ingress learns of a stopping pod a moment after the pod does.
            preStop:
              sleep: { seconds: 5 }
          resources:
            # No CPU limit: throttling would hold tokens back.
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/agui-gateway
              readOnly: true
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap:
                  name: agui-gateway
              - secret:
                  name: agui-gateway
                  items:
                    - { key: database-url, path: secrets/database-url }
                    - { key: model-key, path: secrets/model-key }
