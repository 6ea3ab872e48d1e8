"""Configuring one standard plugin with no JVM, and comparing rows whatever their order."""

from collections import Counter

from pipeline_api import PipelineConfigurer, Schema, to_json
from pipeline_api.hosting.config import load_config
from pipeline_api.hosting.configuring import configure
from pipeline_api.hosting.shapes import Shape
from pipeline_api.hosting.signature import signature_of


def _configured(cls, inputs, properties):
    configurer = PipelineConfigurer("stage")
    config, configurer.failures = load_config(cls.Config, properties)
    if config:
        named = inputs if isinstance(inputs, dict) else {"input": inputs}
        shapes = {name: Shape.rows(text and Schema.parse(text)) for name, text in named.items()}
        configure(cls, signature_of(cls), cls(config), configurer, shapes)
    return configurer


def output_schema(cls, inputs, /, **properties):
    """`inputs` is a column list, None for an unknown one, or those by input name."""
    configurer = _configured(cls, inputs, properties)
    assert not configurer.failures
    schema = configurer.output_schemas[None]
    return schema and str(schema)


def faults(cls, inputs=None, /, **properties):
    return "\n".join(map(str, _configured(cls, inputs, properties).failures))


def bag(rows):
    return Counter(to_json(dict(sorted(row.items()))) for row in rows)


def rows_of(schema, *values):
    return [dict(zip(Schema.parse(schema).names, row, strict=True)) for row in values]
