"""The error of both generators."""


class CodegenError(ValueError):
    """A model cannot be written as a CRD, or a CRD as models. The message names the place."""
