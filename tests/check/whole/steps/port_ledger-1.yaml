apiVersion: example.com/v1
kind: PortClaim
metadata: {name: b}
---
apiVersion: example.com/v1
kind: PortClaim
metadata: {name: c}
