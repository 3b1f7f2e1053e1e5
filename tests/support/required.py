"""Skips that CI can forbid: with FEWBITS_REQUIRE=ray,pyfhel,browser those tests fail where they would skip."""

import os

import pytest

from fewbits_base.extras import has_extra


def skip_or_fail(extra, reason):
    if extra in os.environ.get("FEWBITS_REQUIRE", "").split(","):
        pytest.fail(f"FEWBITS_REQUIRE names {extra}, but {reason}")
    pytest.skip(reason, allow_module_level=True)


def need_extra(extra):
    if not has_extra(extra):
        skip_or_fail(extra, f"the '{extra}' extra is not installed")
