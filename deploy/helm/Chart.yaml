apiVersion: v2
name: agui-gateway
description: A reverse proxy that puts agent services behind AG-UI
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
