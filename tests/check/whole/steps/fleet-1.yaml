apiVersion: v1
kind: ConfigMap
metadata: {name: summer}
data: {colour: green}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: winter}
data: {colour: white}
---
apiVersion: example.com/v1
kind: Broadcast
metadata: {name: season}
spec: {configMap: summer}
