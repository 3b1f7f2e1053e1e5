"""What to change, for either kind of network."""

from fewbits.report.findings import Findings
from fewbits.report.table_wording import table_advice
from fewbits.report.wording import Advice, advice


def what_to_change(findings: Findings) -> list[Advice]:
    """Table calls set the cost of a network with staircases or max pools, and the logits' width that of any other."""
    return table_advice(findings.widths) if findings.widths.tables else advice(findings)
