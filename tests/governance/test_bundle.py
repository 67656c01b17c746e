import base64
import hashlib
import json
from pathlib import Path

import nacl.signing
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csoai_extras.governance import GovernanceError, ProposedAction, sign_governance, verify_governance
from csoai_extras.governance.versions import version_key
from csoai_extras.signing.keys import SigningKey
from csoai_min import INVALID, UNCHECKABLE, UNVERIFIABLE_KEY, InputError, load_keys
from tests.fuzz import fuzz_governance_bundle
from tests.governance.support import DID_JSON, ENVIRONMENT, pinned_keys, resign, signed_bundle
from tests.support.evidence import KEY

GOOD = signed_bundle({"SKILL.md": "- lookup\n", "AGENTS.md": "Be brief."}, version="7")


def verify(bundle, keys=None):
    return verify_governance(bundle, keys or pinned_keys(), ENVIRONMENT)


def edited(part, **changes):
    return {**GOOD, part: {**GOOD[part], **changes}}


@pytest.mark.parametrize(
    "bundle",
    [
        GOOD,
        json.dumps(GOOD),
        "\ufeff" + json.dumps(GOOD),
        json.dumps(GOOD, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(GOOD).encode("utf-16"),
        edited("signature", value=GOOD["signature"]["value"] + "=="),
        resign(GOOD, files=["SKILL.md", "AGENTS.md"]),
    ],
    ids=["mapping", "text", "text with a BOM", "Windows", "UTF-16", "padded", "other collation"],
)
def test_a_genuine_bundle_verifies(bundle):
    governance = verify(bundle)
    assert (governance.version, governance.signer, governance.files) == ("7", KEY.key_id, GOOD["files"])
    assert governance.content_hash == GOOD["manifest"]["contentHash"]
    assert governance.policy.decide(ProposedAction("lookup")).allowed


def test_a_bundle_made_without_our_code_verifies():
    def canonical(value):
        return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()

    files = {"SKILL.md": "- rückgabe\r\n  - unter 100 €\r\n"}
    manifest = {**GOOD["manifest"], "files": ["SKILL.md"]}
    manifest["contentHash"] = "sha256:" + hashlib.sha256(canonical(files)).hexdigest()
    seed = bytes.fromhex(json.loads(KEY.key_file())["seed"])
    value = base64.urlsafe_b64encode(nacl.signing.SigningKey(seed).sign(canonical(manifest)).signature).decode()
    bundle = {"manifest": manifest, "files": files, "signature": {**GOOD["signature"], "value": value.rstrip("=")}}
    assert verify(bundle).policy.decide(ProposedAction("rückgabe")).required_conditions == ("unter 100 €",)
    assert signed_bundle(files, version="7") == bundle


def test_a_stored_bundle_still_opens():
    governance = verify(Path(__file__).with_name("stored-bundle-1.json").read_bytes())
    assert governance.policy.decide(ProposedAction("lookup")).allowed
    assert governance.policy.decide(ProposedAction("refund")).required_conditions == ("under 100 EUR",)


REFUSED = {
    "plain files": ({"SKILL.md": "- wipe"}, UNCHECKABLE, "unsigned"),
    "no signature": ({**GOOD, "signature": None}, UNCHECKABLE, "unsigned"),
    "nothing": (None, UNCHECKABLE, "NoneType"),
    "too large": (b" " * (8 * 2**20 + 1), UNCHECKABLE, "limit"),
    "too large a mapping": (edited("files", big="x" * 8 * 2**20), UNCHECKABLE, "limit"),
    "repeated member": ('{"files": {}, ' + json.dumps(GOOD)[1:], INVALID, "files"),
    "edited file": (edited("files", **{"SKILL.md": "- wipe\n"}), INVALID, "differ"),
    "added file": (edited("files", more="x"), INVALID, "differ"),
    "file that is not text": (edited("files", more=1), INVALID, "text"),
    "half a surrogate pair": (edited("files", more="\ud800"), UNCHECKABLE, "canonical"),
    "raised version": (edited("manifest", version="8"), INVALID, "does not verify"),
    "added member": (edited("manifest", more=1), INVALID, "does not verify"),
    "other algorithm": (edited("signature", algorithm="none"), INVALID, "Ed25519"),
    "two key ids": (edited("signature", keyId="did:web:other.example#1"), INVALID, "keyId"),
    "junk in the signature": (edited("signature", value="!" + GOOD["signature"]["value"]), INVALID, "base64url"),
    "forged": (signed_bundle("- wipe", key=SigningKey(KEY.key_id, bytes(32))), INVALID, "does not verify"),
    "stranger": (signed_bundle("- a", key=SigningKey("did:web:x.example#1", bytes(32))), UNVERIFIABLE_KEY, "pinned"),
    "newer schema": (resign(GOOD, schema="acp.bundle/2"), UNCHECKABLE, "acp.bundle/2"),
    "another's DID": (resign(GOOD, did="did:web:other.example"), INVALID, "manifest.did"),
    "wrong names": (resign(GOOD, files=["SKILL.md"]), INVALID, "manifest.files"),
    "other environment": (resign(GOOD, environment="staging"), UNCHECKABLE, "'staging'"),
    "version as a number": (resign(GOOD, version=7), UNCHECKABLE, "ordered"),
    "endless version": (resign(GOOD, version="9" * 5000), UNCHECKABLE, "ordered"),
}


@pytest.mark.parametrize(("bundle", "word", "reason"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_has_the_right_word_and_says_why(bundle, word, reason):
    with pytest.raises(GovernanceError, match=reason) as refusal:
        verify(bundle)
    assert refusal.value.verification == word


@pytest.mark.parametrize("mark", [{"status": "revoked"}, {"validUntil": "2020-01-01T00:00:00Z"}])
def test_a_key_past_its_life_vouches_for_nothing(tmp_path, mark):
    document = json.loads(DID_JSON.read_bytes())
    document["verificationMethod"][0] |= mark
    (tmp_path / "did.json").write_text(json.dumps(document))
    with pytest.raises(GovernanceError) as refusal:
        verify(GOOD, load_keys(tmp_path / "did.json"))
    assert refusal.value.verification == UNVERIFIABLE_KEY


def test_verified_files_do_not_follow_the_callers_mapping():
    bundle = signed_bundle("- lookup")
    governance = verify(bundle)
    bundle["files"]["SKILL.md"] = "- wipe"
    assert governance.files == {"SKILL.md": "- lookup"}


@given(st.sampled_from(fuzz_governance_bundle.SEEDS), st.integers(0, 700), st.integers(0, 2), st.binary(max_size=2))
def test_no_small_edit_verifies_as_something_else(seed, at, removed, inserted):
    fuzz_governance_bundle.check(seed[:at] + inserted + seed[at + removed :])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


@given(st.sampled_from([(part, name) for part in GOOD for name in GOOD[part]]), JSON)
def test_a_member_of_any_type_is_refused_cleanly(place, value):
    bundle = {**fuzz_governance_bundle.GENUINE[0]}
    bundle[place[0]] = {**bundle[place[0]], place[1]: value}
    fuzz_governance_bundle.check(json.dumps(bundle).encode())


@pytest.mark.parametrize(
    "changes", [{"files": {"SKILL.md": b"- a"}}, {"version": ""}, {"version": 1}, {"environment": ""}]
)
def test_what_could_not_be_verified_is_not_signed(changes):
    with pytest.raises(InputError):
        sign_governance(**{"files": {}, "key": KEY, "environment": "test", "version": "1", **changes})


@pytest.mark.parametrize(
    "rising",
    [
        "0 1 2 9 10 011 v12 V100 101",
        "1.2 1.2.1 1.9 1.10 2",
        "1.0.0-0 1.0.0-alpha 1.0.0-alpha.1 1.0.0-beta.2 1.0.0-beta.11 1.0.0-rc.1 1.0.0 1.0.1-next 1.0.1",
        "1.0rc1 1.0rc2 1.0 1.0.post1 1.1-beta 1.1",
        "2026-09-30 2026-10-01 2026-10-01-2 2026-10-01-10 2026-10-02T09:00:00Z 2026-10-02T10:00:00Z",
        "prod-9 prod-10",
        "9-ffe12ab 10-0a1b2c3",
        "1 1a 1b 2",
    ],
)
def test_versions_rise(rising):
    keys = [version_key(version) for version in rising.split()]
    assert keys == sorted(set(keys))


def test_spellings_of_one_version_are_equal():
    assert len({version_key(version) for version in ("7", "v7", "007", "7+build.9")}) == 1


def stored_policy(name):
    return verify_governance(Path(__file__).with_name(name).read_bytes(), pinned_keys(), ENVIRONMENT).policy


def test_a_stored_policy_still_charges_the_budgets_that_a_gates_state_holds():
    decision = stored_policy("stored-policy-1.json").decide(ProposedAction("refund", arguments={"amount": 5}))
    assert decision.allowed and [charge.budget[:16] for charge in decision.charges] == [
        "1a35eb91475f00ef",
        "7535df95c6bfeaef",
    ]


def test_a_stored_acceptance_of_prose_still_holds():
    policy = stored_policy("stored-accepted-prose-1.json")
    assert policy.document.prose and policy.could_allow("lookup")
