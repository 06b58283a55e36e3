"""The choices and features of CK points as settings, each with its role."""

import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain

import polars as pl

from perfdive.frames import cast_to_schema, encode_strings
from perfdive.loaders.formats.parsing.flat_keys import KEY_SEPARATOR, FlatDocument, format_value
from perfdive.loaders.formats.parsing.frequencies import format_frequency
from perfdive.model import ROLE, SETTINGS


def _compile_key_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("/", KEY_SEPARATOR))


# CK records its own options among the choices. `repeat` is an inner loop that it calibrates.
_CK_OPTIONS = _compile_key_pattern(
    r"choices/(?:module_uoa|repeat|energy|program_tags|compile_only_once|best_base_flag|device_cfg/.*"
    r"|(?:skip|no|calibration|generate|clean|tmp)_[^/]*|console|quiet|statistical_repetitions)$"
)
_VOLATILE = _compile_key_pattern(
    r"(?:^|/)(?:[Bb]ogo(?:MIPS|mips)|LoadPercentage|cpu MHz|CurrentVoltage|\w*_uid|sub_points|permanent"
    r"|point|Serial|UUID|IdentifyingNumber|crowdtuning_user)$"
)
_INTERNAL = _compile_key_pattern(
    r"^(?!choices/|features/|characteristics/|point$|sub_points$|permanent$)"
    r"|/compiler_version/raw/[1-9]|/cpu_misc/\d+/(?:processor|(?:initial )?apicid|core id|all_freqs/.*)$"
    r"|^characteristics/.*(?:std(?:out|err)|_bool|post_processed)$"
)
_DUPLICATE = _compile_key_pattern(r"/compiler_version/list/|/cpu_unique/")
_CORE = _compile_key_pattern(r"(/(?:cpu_misc|all_freqs|current_freq|max_freq)/)([1-9]\d{0,5})(?=/|$)")
_PLATFORM = f"features{KEY_SEPARATOR}platform{KEY_SEPARATOR}"
_DUPLICATE_PLATFORM = f"features{KEY_SEPARATOR}platform.cpu{KEY_SEPARATOR}"

_GPU_FREQUENCY = _compile_key_pattern(r"/gpu/(?:all_freqs/\d+|\w+_freq)$|^choices/[cg]pu_freq$")
_KILOHERTZ = _compile_key_pattern(r"/cpu/all_freqs/")
_MEGAHERTZ = _compile_key_pattern(
    r"/(?:cur|current|max)_freq(?:/\d+)?$|(?:ClockSpeed|CLOCK_FREQUENCY|cpu MHz)$"
)


def extract_choices(setup: FlatDocument) -> dict[tuple[str, ...], str]:
    return {
        tuple(key.split(KEY_SEPARATOR)): format_value(value)
        for key, value in setup.items()
        if _get_role(key) == "choice"
    }


def build_settings(setups: Mapping[str, FlatDocument]) -> pl.DataFrame:
    """Return the SETTINGS frame of `setups`. Each distinct key is classified once."""
    run = [label for label, setup in setups.items() for _ in setup]
    key = list(chain(*setups.values()))
    value = [format_value(value) for setup in setups.values() for value in setup.values()]
    if not key:
        return SETTINGS.to_frame()
    keys, key_indices = encode_strings(pl.Series(key))
    indices = {key: index for index, key in enumerate(keys)}
    attributes = pl.DataFrame(
        [(_get_role(key), indices.get(_get_original_key(key)), _get_hertz_factor(key)) for key in keys],
        schema={"role": ROLE, "original": pl.UInt32, "hertz": pl.Float64},
        orient="row",
    ).with_columns(path=keys.str.split(KEY_SEPARATOR))
    rows = pl.DataFrame({"run": run, "key": key_indices, "value": value}).hstack(attributes[key_indices])
    if attributes["original"].count():
        originals = rows.select("run", original="key", original_value="value")
        rows = rows.join(originals, on=["run", "original"], how="left", maintain_order="left")
        is_duplicate = pl.col("value") == pl.col("original_value")
        rows = rows.with_columns(role=pl.when(is_duplicate).then(pl.lit("repeat", ROLE)).otherwise("role"))
    if attributes["hertz"].count():
        rows = rows.with_columns(display_value=format_frequency(pl.col("value"), _infer_hertz_factor()))
    return cast_to_schema(rows, SETTINGS)


@lru_cache(maxsize=1 << 14)
def _get_role(key: str) -> str:
    if key.startswith(f"choices{KEY_SEPARATOR}"):
        return "setting" if _CK_OPTIONS.match(key) else "choice"
    if _INTERNAL.search(key):
        return "internal"
    return "repeat" if _DUPLICATE.search(key) else "noise" if _VOLATILE.search(key) else "setting"


def _get_original_key(key: str) -> str | None:
    """Return the key that `key` may duplicate: in the first platform block, or on the previous core."""
    if key.startswith(_DUPLICATE_PLATFORM):
        return _PLATFORM + key.removeprefix(_DUPLICATE_PLATFORM)
    if _GPU_FREQUENCY.search(key) or not (core := _CORE.search(key)):
        return None
    return f"{key[: core.end(1)]}{int(core[2]) - 1}{key[core.end() :]}"


def _get_hertz_factor(key: str) -> float | None:
    """Return the factor that converts the value of `key` to Hz, or 0 if the unit is board-specific."""
    if _GPU_FREQUENCY.search(key):
        return 0
    return 1e3 if _KILOHERTZ.search(key) else 1e6 if _MEGAHERTZ.search(key) else None


def _infer_hertz_factor() -> pl.Expr:
    number, declared_factor = pl.col("value").cast(pl.Float64, strict=False), pl.col("hertz")
    inferred_factor = pl.when(number >= 1e7).then(1.0).when(number >= 1e4).then(1e3).otherwise(1e6)
    return pl.when(declared_factor == 0).then(inferred_factor).otherwise(declared_factor)
