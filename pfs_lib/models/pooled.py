"""Our models."""

from typing import Any

POOLED_MODELS: dict[str, Any] = {}
