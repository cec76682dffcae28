apiVersion: vendor.example.com/v1
kind: Licence
metadata: {name: blog, namespace: tenant}
status: {valid: true}
---
apiVersion: check.example.com/v1
kind: Site
metadata: {name: blog, namespace: tenant}
spec: {replicas: 2}
