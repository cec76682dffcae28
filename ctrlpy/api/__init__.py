"""Every stable built-in kind, one module per group and version: `core_v1`, `apps_v1`, `rbac_v1`."""
