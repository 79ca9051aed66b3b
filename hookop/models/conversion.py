"""Taking an object from one version to another by its `on.convert` functions, and losing nothing on the way."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, permutations
from pathlib import PurePath
from typing import Any

from hookop.core import converted
from hookop.core.annotations import MAX_ANNOTATION_BYTES, annotation_bytes
from hookop.core.converted import Original, Originals
from hookop.core.copying import replace
from hookop.core.documents import Object, Path, TooDeepError, annotations_of, encode, encode_within_limit
from hookop.core.progress import shortened
from hookop.core.redaction import redacted_paths, scrubbed, secret_texts
from hookop.errors import DeclarationError, PermanentError
from hookop.models.definition import Definition
from hookop.models.parsing import MisfitError, Parser, problems, without_nulls
from hookop.models.structure import as_stored

Kept = dict[str, Original]
"""By version."""

_ABSENT = object()
_ANYTHING = Parser(Any)


class ConversionError(ValueError):
    """A spec cannot be taken to another version. The message says why."""


@dataclass(frozen=True, slots=True)
class Step:
    """One use of `on.convert`."""

    definition: Definition
    source: str
    target: str
    fn: Callable[[Any], Any]
    name: str
    parser: Parser | None
    """For what the function takes; None for the JSON itself."""


class Converter:
    """Of one kind. Raises DeclarationError unless the steps lead from each of its versions to every other."""

    def __init__(self, definition: Definition, steps: Sequence[Step]) -> None:
        self.definition, models = definition, definition.models
        alike = [pair for pair in permutations(models, 2) if models[pair[0]] is models[pair[1]]]
        self._steps: dict[tuple[str, str], Step | None] = dict.fromkeys(alike)
        for step in steps:
            if (other := self._steps.setdefault((step.source, step.target), step)) and other.fn != step.fn:
                raise DeclarationError(
                    f"{other.name} and {step.name} both convert {self._title(step.source, step.target)}."
                )
        self._routes = {pair: self._route(*pair) for pair in permutations(models, 2)}

    def object(self, body: Object, target: str, redact: Sequence[Path] = ()) -> Object:
        """A spec that cannot be converted gives way to a placeholder, so that one object fails no list."""
        source, spec = body["apiVersion"].rpartition("/")[2], body.get("spec") or {}
        if source == target:
            return body
        originals = Originals.on(body)
        kept = {version: each for version, each in originals.by_version.items() if not each.error}
        if (found := originals.behind_placeholder(source)) and found[0] in self.definition.models:
            source, spec = found[0], found[1].spec
            if spec is None:
                return self._with_placeholder(body, target, {}, source, None, found[1].error or "")
        try:
            result, now_kept = self._keeping(spec, source, target, kept)
        except ConversionError as error:
            unconverted = body | {"spec": spec}
            why = scrubbed(str(error), secret_texts(unconverted, redacted_paths(unconverted, redact)))
            return self._with_placeholder(body, target, kept, source, spec, why)
        return self._with(body, target, result, now_kept if _has_room(body, now_kept) else {})

    def spec(self, spec: Object, source: str, target: str) -> Object:
        """By the functions alone. Raises ConversionError."""
        try:
            encode_within_limit(spec)
        except TooDeepError as error:
            raise ConversionError(error) from None
        for pair in pairwise(self._routes[source, target]):
            if step := self._steps[pair]:
                spec = self._take(step, spec)
        return spec

    def _take(self, step: Step, spec: Object) -> Object:
        from pydantic import ValidationError

        try:
            given = step.parser.parse(spec, "spec") if step.parser else as_stored(spec, self._schema(step.source))
            result: Object = as_stored(self._dumped(step, step.fn(given)), self._schema(step.target))
            encode_within_limit(result)
        except (MisfitError, PermanentError) as error:
            raise ConversionError(str(error) or type(error).__name__) from None
        except ValidationError as error:
            raise ConversionError(f"in {step.target}, {problems(error, 'spec')}") from None
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{PurePath(frame.filename).name}:{frame.lineno}"
            raise ConversionError(f"{step.name} raised {type(error).__name__} at {where}: {error}") from None
        return result

    def _dumped(self, step: Step, returned: Any) -> Any:
        model, parser = self.definition.models[step.target], self.definition.parsers[step.target]
        if isinstance(returned, Mapping):
            whole = written = _ANYTHING.dump(returned)
            if found := next(_misspelt(whole, self._schema(step.target), "spec"), None):
                raise PermanentError(f"{step.name} returned {found[0]}, which {step.target} spells {found[1]}")
        elif isinstance(returned, model):
            whole, written = parser.dump(returned), parser.dump(returned, only_set=True)
        else:
            raise PermanentError(f"{step.name} must return a {model.__name__} or a dict, not {type(returned).__name__}")
        # As short as someone would have written it, where that says the same.
        return next((short for short in (without_nulls(written), written) if parser.reads_alike(short, whole)), whole)

    def _keeping(self, spec: Object, source: str, target: str, kept: Mapping[str, Original]) -> tuple[Object, Kept]:
        """The result, and the spec at each version on the way to which the functions would not lead back exactly."""
        kept = {version: each for version, each in kept.items() if version != source}
        for start, end in pairwise(self._routes.get((source, target), ())):
            result = self._restored(spec, start, end, kept.pop(end, None))
            if not self._comes_back(result, end, start, spec):
                kept[start] = Original(spec, converted.shown(result))
            spec = result
        return spec, kept

    def _restored(self, spec: Object, source: str, target: str, original: Original | None) -> Object:
        """Where it has come from the target version, only what has been edited since is taken from the functions."""
        if original is None or original.spec is None:
            return self.spec(spec, source, target)
        if original.stands_for(spec):
            return original.spec
        plain = self.spec(spec, source, target)
        with contextlib.suppress(ConversionError, MisfitError):
            unedited = self.spec(self.spec(original.spec, target, source), source, target)
            result: Object = as_stored(_edited_alike(original.spec, unedited, plain), self._schema(target))
            self.definition.parsers[target].parse(result, "")
            if encode(self.spec(result, target, source)) == encode(self.spec(plain, target, source)):
                return result
        return plain

    def _comes_back(self, result: Object, target: str, source: str, spec: Object) -> bool:
        with contextlib.suppress(ConversionError):
            return encode(self.spec(result, target, source)) == encode(spec)
        return False

    def _with_placeholder(
        self, body: Object, target: str, kept: Kept, source: str, spec: Object | None, why: str
    ) -> Object:
        # With the defaults, so that a write that leaves it alone changes nothing in it.
        placeholder = as_stored({}, self._schema(target))
        original = Original(spec, converted.shown(placeholder), shortened(why))
        for originals in (kept | {source: original}, {source: replace(original, spec=None)}):
            if _has_room(body, originals):
                return self._with(body, target, placeholder, originals)
        raise ConversionError(f"{body['metadata'].get('name')} has no room in its annotations to say that {why}")

    def _with(self, body: Object, version: str, spec: Object, originals: Mapping[str, Original]) -> Object:
        annotations = {key: value for key, value in annotations_of(body).items() if key != converted.KEY}
        annotations |= {converted.KEY: str(Originals(originals))} if originals else {}
        metadata = {key: value for key, value in body["metadata"].items() if key != "annotations"}
        metadata |= {"annotations": annotations} if annotations else {}
        return body | {"apiVersion": f"{self.definition.group}/{version}", "metadata": metadata, "spec": spec}

    def _schema(self, version: str) -> Object:
        return self.definition.spec_schema(version)

    def _route(self, source: str, target: str) -> list[str]:
        """The versions on the shortest way."""
        routes = [[source]]
        for route in routes:
            if route[-1] == target:
                return route
            reached = {each[-1] for each in routes}
            routes += [[*route, end] for start, end in self._steps if start == route[-1] and end not in reached]
        raise DeclarationError(
            f"Nothing converts {self._title(source, target)}. The API server needs both ways between versions: "
            f'add a function under @hookop.on.convert({self.definition.kind}, "{source}", "{target}").'
        )

    def _title(self, source: str, target: str) -> str:
        return f"{self.definition.kind} from {source} to {target}"


def _has_room(body: Object, originals: Mapping[str, Original]) -> bool:
    with contextlib.suppress(TooDeepError):
        encode_within_limit([[[each.spec for each in originals.values()]]])  # as deep as they will lie
        return (
            annotation_bytes(annotations_of(body) | {converted.KEY: str(Originals(originals))}) <= MAX_ANNOTATION_BYTES
        )
    return False


def _misspelt(value: Any, schema: Object, at: str) -> Iterator[tuple[str, str]]:
    """Fields under their Python names, with their aliases. They would be dropped, and get their defaults."""
    for item in value if isinstance(value, list) else ():
        yield from _misspelt(item, schema.get("items", {}), f"{at}[]")
    if isinstance(value, dict):
        fields = schema.get("properties", {})
        missing = {_bare(name): name for name in fields if name not in value}
        for key, inner in value.items():
            if key not in fields and _bare(key) in missing:
                yield f"{at}.{key}", missing[_bare(key)]
            own = fields.get(key)
            yield from _misspelt(inner, own or schema.get("additionalProperties", {}), f"{at}.{key if own else '*'}")


def _bare(name: str) -> str:
    return name.replace("_", "").replace("-", "").lower()


def _edited_alike(original: Any, before: Any, after: Any) -> Any:
    """The original, with the edits that lead from `before` to `after`. Lists count as single values."""
    if before == after:
        return original
    if not all(isinstance(each, dict) for each in (original, before, after)):
        return after

    def fields() -> Iterator[tuple[str, Any]]:
        for key in original | after:
            yield key, _edited_alike(*(each.get(key, _ABSENT) for each in (original, before, after)))

    return {key: value for key, value in fields() if value is not _ABSENT}
