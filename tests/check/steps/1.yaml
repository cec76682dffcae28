apiVersion: check.example.com/v1
kind: App
metadata: {name: shop}
spec: {release: 1, expose: true, settings: {colour: red, size: big, shape: round}}
