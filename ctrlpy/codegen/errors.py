"""The one error of this package."""


class CodegenError(ValueError):
    """A CRD, a manifest or a model cannot be generated or installed. The message says why."""
