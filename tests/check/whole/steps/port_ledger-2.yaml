apiVersion: example.com/v1
kind: PortClaim
metadata: {name: a}
