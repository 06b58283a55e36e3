"""One CK point, read from any of its files, with every nested document flattened."""

import re
from dataclasses import field
from typing import Any

from perfdive.immutable import value_class
from perfdive.loaders.formats.parsing.documents import read_json
from perfdive.loaders.formats.parsing.flat_keys import KEY_SEPARATOR, FlatDocument, flatten_document
from perfdive.loaders.formats.parsing.source import Source

PIPELINE_STATE = "pipeline_state"

_STATISTIC_SUFFIX = re.compile(
    r"#(?:all|all_unique|repeats|min|max|mean|range|halfrange|center|range_percent|exp\w*|\w+_imp)$"
)
_FLAT_KEY_SEPARATOR = re.compile(r"#|@(?=\d+(?:[#@]|$))")
_PROGRAM_STATE = "characteristics#run#run_time_state#"


@value_class
class Point:
    setup: FlatDocument
    repetitions: list[FlatDocument] = field(default_factory=list)
    choices: object = None  # unflattened, for a fast comparison with a sub-point's


def read_point(source: Source, known_point: Point | None = None) -> Point:
    """Parse one point file. Sub-points repeat the setup: `known_point`'s is reused if the choices match."""
    document = read_json(source)
    if not isinstance(document, dict) or not document:
        raise source.create_error("not a CK point: expected an object with choices or characteristics")
    if all(key.startswith("##") for key in document):
        return _parse_flat_document(source, document)
    characteristics_list = document.pop("characteristics_list", [])
    characteristics = document.pop("characteristics", None)
    if not isinstance(characteristics_list, list) or not all(
        isinstance(item, dict) for item in characteristics_list
    ):
        raise source.create_error("characteristics_list is not a list of objects")
    repetitions = characteristics_list or (
        [characteristics] if characteristics and isinstance(characteristics, dict) else []
    )
    # The pipeline state applies to this sub-point only, which may have no repetitions.
    state = document.pop(PIPELINE_STATE, None)
    if isinstance(state, dict) and state.get("fail") == "yes":
        repetitions = [{**item, PIPELINE_STATE: state} for item in repetitions or [{}]]
    choices = document.get("choices")
    if known_point and known_point.choices == choices:
        setup = known_point.setup
    else:
        setup = flatten_document(source, document)
    return Point(setup, [flatten_document(source, item) for item in repetitions], choices)


def _parse_flat_document(source: Source, document: dict[str, Any]) -> Point:
    """Only `#all` is taken from flat.json: its stored statistics are wrong in older entries."""
    samples = {key[:-4]: value for key, value in document.items() if key.endswith("#all")}
    if not samples:
        if all(_STATISTIC_SUFFIX.search(key) for key in document):
            raise source.create_error("contains only CK's statistics, without the samples (#all)")
        return Point(
            flatten_document(source, {_convert_flat_key(key): value for key, value in document.items()})
        )
    setup: dict[str, Any] = {}
    repetitions: list[dict[str, Any]] = []
    for flat_key, values in samples.items():
        if not isinstance(values, list):
            raise source.create_error(f"{flat_key}#all is not a list")
        section, _, subkey = _convert_flat_key(flat_key).partition(KEY_SEPARATOR)
        if section in ("characteristics", PIPELINE_STATE):
            repetitions += [{} for _ in values[len(repetitions) :]]
            key = f"{PIPELINE_STATE}{KEY_SEPARATOR}{subkey}" if section == PIPELINE_STATE else subkey
            for repetition, value in zip(repetitions, values, strict=False):
                repetition[key] = value
        elif values:
            setup[_convert_flat_key(flat_key)] = values[-1]
    return Point(flatten_document(source, setup), [flatten_document(source, item) for item in repetitions])


def _convert_flat_key(flat_key: str) -> str:
    """Replace CK's unescaped separators, except in a program's own names, which may contain `#`."""
    flat_key = flat_key.removeprefix("##")
    if flat_key.startswith(_PROGRAM_STATE):
        return _PROGRAM_STATE.replace("#", KEY_SEPARATOR) + flat_key.removeprefix(_PROGRAM_STATE)
    return _FLAT_KEY_SEPARATOR.sub(KEY_SEPARATOR, flat_key)
