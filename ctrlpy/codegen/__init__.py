"""CustomResourceDefinitions from models."""

from ctrlpy.codegen.crds import crd_for, schemaless_crd_for
from ctrlpy.codegen.errors import CodegenError

__all__ = ["CodegenError", "crd_for", "schemaless_crd_for"]
