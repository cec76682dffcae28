"""The one error of this package."""


class PkiError(ValueError):
    """A key, certificate or kubeconfig is unusable. The message holds no key material."""
