apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: licences.vendor.example.com}
spec:
  group: vendor.example.com
  names: {kind: Licence, plural: licences}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: Namespace
metadata: {name: tenant, labels: {tenant: "true"}}
---
apiVersion: check.example.com/v1
kind: Site
metadata: {name: blog, namespace: tenant}
spec: {replicas: 3, theme: dark}
