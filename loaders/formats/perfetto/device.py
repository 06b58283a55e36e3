"""The settings of the Android device that recorded a trace."""

import re


def parse_fingerprint(fingerprint: str) -> dict[str, str]:
    """`fingerprint` is brand/product/device:release/build/increment:type/tags. Others give no settings."""
    parts = re.split("[/:]", fingerprint)
    if len(parts) != 8:
        return {}
    brand, _, model, release, build, _, build_type, _ = parts
    return {"model": f"{brand} {model}", "android": release, "build": build, "build_type": build_type}
