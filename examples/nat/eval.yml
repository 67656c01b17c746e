# From the checkout's root:
#   nat eval --config_file examples/nat/eval.yml --skip_workflow
# It exits 1: of the five items, one is DIVERGENT, one was tampered with and one has an unknown key.
# Paths are relative to the folder that you run it from.
eval:
  general:
    output_dir: .tmp/nat
    dataset:
      _type: json
      file_path: fixtures/dataset.json # Make your own with `csoai-min dataset`.
  evaluators:
    evidence:
      _type: csoai_evidence
      did_json: fixtures/did.json # A published test key. Pin your issuer's DID document instead.
      release_check: true # Exit 1 when an item is not VALID or is DIVERGENT, or NAT dropped a row.
