"""`convert`: a Kind's `on.convert` functions, with no cluster."""

from typing import Any

from hookop.handlers import registry as registries
from hookop.models.conversion import Converter, Step
from hookop.models.kind import Kind, definition_of
from hookop.models.structure import as_stored
from hookop.testing.bodies import check_version, plain
from hookop.testing.loading import registries_to_search


def convert(kind: Kind, spec: object, source: str, target: str) -> dict[str, Any]:
    """A spec of one version, a dict or a model, as it reads at another: `convert(Database, {"size": 1}, "v1", "v2")`.

    Steps are chained, and each version's defaults are filled in. Raises ConversionError where a step fails.
    """
    if not isinstance(kind, Kind):
        raise TypeError(f"convert takes what hookop.kind returns, not {kind!r}.")
    definition, steps = definition_of(kind), list[Step]()
    for version in (source, target):
        kind.at(version)  # raises for one that it lacks
    check_version(spec, "The spec", definition.resource(source), definition)
    for registry in registries_to_search():  # a file that has been executed again has its steps in several
        known = {(each.source, each.target) for each in steps}
        own = (each for each in registries.steps(registry) if each.definition is definition)
        steps += [each for each in own if (each.source, each.target) not in known]
    given = as_stored(plain(spec, "The spec"), definition.spec_schema(source))
    return Converter(definition, steps).spec(given, source, target)
