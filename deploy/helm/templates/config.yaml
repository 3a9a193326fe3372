apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  gateway.toml: {{ .Values.config | default (.Files.Get "gateway.toml") | toJson }}
