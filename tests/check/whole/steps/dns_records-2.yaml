apiVersion: example.com/v1
kind: DNSRecord
metadata: {name: a}
spec: {hostname: b.example.com, address: 192.0.2.2}
