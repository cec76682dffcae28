apiVersion: example.com/v1
kind: Database
metadata: {name: shop}
spec: {name: shop}
