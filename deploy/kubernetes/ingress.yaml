apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: agui-gateway
  # For ingress-nginx. docs/operations.md lists what any other controller must do.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-http-version: "1.1"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "60"
    nginx.ingress.kubernetes.io/proxy-body-size: 32m
    nginx.ingress.kubernetes.io/proxy-next-upstream: error timeout http_503 non_idempotent
    nginx.ingress.kubernetes.io/proxy-next-upstream-tries: "2"
spec:
  ingressClassName: nginx
  tls:
    - hosts: [agents.example.com]
      secretName: agui-gateway-tls
  rules:
    - host: agents.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: agui-gateway
                port:
                  name: http
