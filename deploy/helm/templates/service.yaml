apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    {{- include "labels" . | nindent 4 }}
  # Not the admin port, which has no authentication.
  ports:
    - name: http
      port: 80
      targetPort: http
