"""The public API, declared: `fewbits.__all__`, the names of `fewbits` that need an extra, and what is listed here.

These keep working in every later release, and docs/api.md describes them. Any other name may change, with or without
an underscore.
"""

MEMBERS = {
    "ApproximateNetwork": "dequantize exact input notes output outputs quantize save shapes to_bytes",
    "Client": "decrypt dequantize encrypt evaluation_keys fits for_spec key_id load noise_budget_bits public_client "
    "quantize request_size save spec with_cipher",
    "ClientSpec": "approximation exact input key_bytes keys_id logit_dtype output outputs params plan_id program_id "
    "request_bytes request_size response_bytes response_size save width",
    "Engine": "backend close closed cores encrypted healthy plan",
    "Network": "dequantize exact input intervals logit_dtype nodes notes output outputs proven_range quantize save "
    "shapes tight_intervals to_bytes",
    "Plan": "batch_size bootstraps client_spec exact layers miss_chance params peak_bytes predicted_budget_bits "
    "predicted_seconds save scheme table_calls weight_bytes working_bytes",
    "PublicClient": "encrypt key_id load quantize request_size save spec",
    "Remote": "client close drop_keys logits predict run spec url",
    "RunRecord": "reached row save settings table_calls",
    "Server": "backend close cores on plan run",
    "Simulation": "accuracy flagged left logits plan score_error",
    "WidthReport": "bits_to_drop_an_instance fewer_squares instances name narrower notes observed_count options origin "
    "plan refusal save to_html to_json widths",
}
"""The public members of each class of `fewbits`. A RunRecord also has the fields of its file."""

RETIRED = {
    "ClientSpec": "fingerprint key_levels packing response_level tree",
    "Engine": "checks_ranges runner",
    "Plan": "agenda steps",
}
"""Members that were released, and keep working for BFV plans. New programs should not use them."""

ELSEWHERE = {
    "bfv_runtime.client.pyfhel": "pyfhel_client pyfhel_context",
    "bfv_runtime.compiler.layouts": "ABSENT Layout",
    "bfv_runtime.compiler.lowering.diagonals": "by_diagonals",
    "bfv_runtime.compiler.methods": "Method",
    "bfv_runtime.formats": "chunks read_keys read_request read_response read_spec",
    "fiw.crt": "choose_moduli reconstruct",
    "fiw.graph": "INPUT Node chain",
    "fiw.layers": "Add Concat Conv Dense MaxPool Reshape Shortcut Square Staircase SumPool",
    "fiw.processing": "InputSpec OutputSpec",
    "fiw.search": "widest_input",
}
"""The public names of other modules."""
