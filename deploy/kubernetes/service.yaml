apiVersion: v1
kind: Service
metadata:
  name: agui-gateway
spec:
  selector:
    app.kubernetes.io/name: agui-gateway
  # Not the admin port, which has no authentication.
  ports:
    - name: http
      port: 80
      targetPort: http
