{{- if .Values.httpRoute.parentRefs }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ .Release.Name }}
spec:
  parentRefs: {{ toJson .Values.httpRoute.parentRefs }}
  hostnames: [{{ .Values.host | quote }}]
  rules:
    - backendRefs:
        - name: {{ .Release.Name }}
          port: 80
      # These cover the whole response, and Envoy's default of 15 s would cut streams. `limits.run_duration` ends a run.
      timeouts:
        request: 0s
        backendRequest: 0s
{{- end }}
