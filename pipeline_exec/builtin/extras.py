"""Saying which extra a plugin needs."""

import importlib.util

from pipeline_api import PipelineConfigurer


def has_extra(configurer: PipelineConfigurer, extra: str, module: str) -> bool:
    """Report a fault if `module` is not installed, without paying for its import."""
    if importlib.util.find_spec(module):
        return True
    configurer.add_failure(f"this plugin needs the extra {extra}", f"Run: pip install 'headrace[{extra}]'")
    return False
