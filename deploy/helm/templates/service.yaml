apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    {{- include "agui-gateway.labels" . | nindent 4 }}
  # Not the admin port, which has no authentication.
  ports:
    - name: http
      port: 80
      targetPort: http
