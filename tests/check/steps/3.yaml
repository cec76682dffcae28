apiVersion: check.example.com/v1
kind: App
metadata: {name: shop}
spec: {release: 3, settings: {colour: blue, shape: round, mood: calm}}
