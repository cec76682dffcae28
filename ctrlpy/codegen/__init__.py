"""Generates CRDs from models, and models from CRDs."""

from ctrlpy.codegen.crds import crd_for, schemaless_crd_for
from ctrlpy.codegen.errors import CodegenError
from ctrlpy.codegen.models import models_for

__all__ = ["CodegenError", "crd_for", "models_for", "schemaless_crd_for"]
