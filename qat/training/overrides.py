"""Take the names of files and columns on a command line as they were typed, whatever Hydra's grammar says."""

import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

_ONE_NAME = r"data\.(source|root|label)|output_(dir|root)|train\.(init|teacher)|network|model\.name"
_NAMES = r"data\.(label|features|ignore|categorical|class_names)"
_FUNCTIONS = r"(choice|range|glob|sort|shuffle|str)\(.*\)"


def as_typed(overrides: Sequence[str], *, is_sweep: bool = False) -> list[str]:
    """The overrides, with quotes around the names that Hydra would refuse or misread. In a sweep, commas part values.

    >>> as_typed(["data.label=income (EUR)", "data.ignore=[Résultat, b]", "data.root=1.50", "train.lr=0.1"])
    ["data.label='income (EUR)'", "data.ignore=['Résultat',b]", "data.root='1.50'", 'train.lr=0.1']
    """
    return [_as_typed(word, is_sweep) for word in overrides]


def _as_typed(word: str, is_sweep: bool) -> str:
    key, _, value = word.partition("=")
    takes_one, takes_list = (re.fullmatch(rf"\+*({names})", key) for names in (_ONE_NAME, _NAMES))
    is_meant_for_hydra = (
        not value or value[0] in "'\"" or "${" in value or "\\" in value or re.fullmatch(_FUNCTIONS, value)
    )
    if not (takes_one or takes_list) or is_meant_for_hydra:
        return word
    if takes_list and value[0] + value[-1] == "[]" and not ("],[" in value or "'" in value[:2] or '"' in value):
        return f"{key}=[{','.join(_quoted(each.strip()) for each in value[1:-1].split(',') if each.strip())}]"
    if takes_list and value[0] == "[" and value[-1] == "]":
        return word
    return f"{key}={','.join(map(_quoted, value.split(',') if is_sweep else [value]))}"


def _quoted(name: str) -> str:
    try:
        (parsed,) = OverridesParser.create().parse_overrides([f"key={name}"])
        if not parsed.is_sweep_override() and (str(parsed.value()) == name or parsed.value() is None):
            return name
    except HydraException:
        pass
    return name if name[:1] + name[-1:] == "''" else QuotedString(name, Quote.single).with_quotes()
