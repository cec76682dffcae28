"""DNS records: for Pods through CoreDNS, and for this machine through its hosts file."""
