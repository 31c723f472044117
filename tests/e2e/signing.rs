//! The claim in the provenance, ids by their start, and signatures.

use serde_json::{Value, json};

use crate::support::{Ran, Space, TWO_ARMS};

/// A cohort `out` of 25 benchmarks, of which the n-th is n% worse.
fn cohort() -> Space {
    let space = Space::new();
    let study = r#"[measure]
kind = "reported"
boundary = "scripted"
shell = '''
for n in $(seq 1 25); do
  if [ {{knob.k}} = a ]; then size=100; else size=$((100 + n)); fi
  echo "{\"metric\": \"size\", \"benchmark\": \"b$n\", \"value\": $size}"
done > "$ONEKNOB_READINGS"
'''
[metrics.size]
exact = true
[replay]
rounds = 2
[analysis]
fail_beyond = 0.5
"#;
    space.run(&format!("question = 'Is it smaller?'\n{TWO_ARMS}{study}")).exits(0);
    space
}

fn id(space: &Space, cohort: &str) -> String {
    let said = space.oneknob(&["audit", cohort]).exits(0).stdout;
    said.lines().find_map(|line| line.strip_prefix("Cohort ")).unwrap().to_owned()
}

fn rewrite(space: &Space, path: &str, text: &str) {
    std::fs::remove_file(space.path(path)).unwrap();
    space.write(path, text);
}

#[test]
fn the_provenance_opens_with_the_claim_and_the_audit_holds_it() {
    let space = cohort();
    let (text, seal) = (space.read("out/provenance.json"), space.json("out/provenance.json"));
    assert!(text.find("\"claim\"") < text.find("\"name\""));
    let claim = &seal["claim"];
    assert_eq!((&claim["question"], &claim["gate"]), (&json!("Is it smaller?"), &json!("passed")));
    assert_eq!(claim["arms"][1]["change"], json!({ "knob": "k", "from": "a", "to": "b" }));
    let rows = claim["comparisons"].as_array().unwrap();
    assert_eq!((rows.len(), &claim["further_comparisons"]), (20, &json!(5)));
    assert_eq!((&rows[0]["benchmark"], &rows[19]["benchmark"]), (&json!("b25"), &json!("b6")));
    assert_eq!(
        (&rows[0]["interval"], &rows[0]["verdict"]),
        (&json!([1.25, 1.25]), &json!("worse"))
    );
    let said = space.oneknob(&["audit", "out"]).exits(0).stdout;
    assert!(said.lines().any(|line| line.contains("altered claim") && line.ends_with("rejected")));

    for (pointer, forged, complaint) in [
        ("/claim/comparisons/0/verdict", json!("better"), "`claim.comparisons`"),
        ("/claim/comparisons/3/estimate", json!(1.0), "`claim.comparisons`"),
        ("/claim/arms/1/change/to", json!("c"), "`claim.arms`"),
        ("/claim/gate", Value::Null, "`claim.gate`"),
        ("/claim", Value::Null, "lacks `claim`"),
    ] {
        let mut seal = seal.clone();
        *seal.pointer_mut(pointer).unwrap() = forged;
        rewrite(&space, "out/provenance.json", &seal.to_string());
        space.oneknob(&["audit", "out"]).exits(4).says(complaint);
    }
}

#[test]
fn an_expected_id_may_be_cut_to_16_digits() {
    let space = cohort();
    let id = id(&space, "out");
    let expecting = |id: &str| space.oneknob(&["audit", "out", "--expect", id]);
    expecting(&id[..16]).exits(0);
    expecting(&id[..17].to_uppercase()).exits(0);
    expecting(&id[..15]).exits(2).says("16 to 64");
    expecting(&format!("{id}0")).exits(2);
    let other = if id.as_bytes()[16] == b'0' { '1' } else { '0' };
    expecting(&format!("{}{other}", &id[..16])).exits(4).says(&id);
}

#[test]
fn only_signatures_need_ssh_keygen() {
    let space = cohort();
    let bare = |args: &[&str]| Ran::of(space.command(args).env("PATH", space.path("nowhere")));
    space.write("key", "");
    bare(&["sign", "out", "--key", "key"]).exits(2).says("`ssh-keygen`, which is not on PATH");
    bare(&["sign", "out", "--key", "absent"]).exits(2).says("cannot read absent");
    bare(&["audit", "out", "--signers", "key"]).exits(4).says("is not signed");
    let armour = "-----BEGIN SSH SIGNATURE-----\nAAAA\n-----END SSH SIGNATURE-----\n";
    space.write("out/provenance.json.sig", armour);
    bare(&["audit", "out"]).exits(0).says("--signers");
    bare(&["audit", "out", "--signers", "key"]).exits(2).says("openssh-client");
    space.write("out/provenance.json.sig", "It is twice as fast.\n");
    bare(&["audit", "out"]).exits(4).says("provenance.json.sig is not an SSH signature");
}

#[test]
#[ignore = "needs ssh-keygen"]
fn a_signature_travels_in_a_pack_and_names_its_signer() {
    let space = cohort();
    space.sh(r#"for key in ours other; do
        ssh-keygen -q -t ed25519 -N '' -C '' -f $key
        echo "$key@example.org $(cat $key.pub)" > $key.allowed
    done
    echo "ours@example.org namespaces=\"git\" $(cat ours.pub)" > git.allowed"#);
    let unsigned = id(&space, "out");
    space.oneknob(&["sign", "out", "--key", "study.toml"]).exits(2).says("cannot sign with");
    space.oneknob(&["sign", "out", "--key", "other"]).exits(0);
    space.oneknob(&["sign", "out", "--key", "ours"]).exits(0).says("earlier signature");
    space.oneknob(&["pack", "out", "--out", "pack.tar.zst"]).exits(0);
    space.oneknob(&["unpack", "pack.tar.zst", "--out", "copy"]).exits(0);
    assert_eq!(id(&space, "copy"), unsigned);

    let against = |file| space.oneknob(&["audit", "copy", "--signers", file]);
    against("ours.allowed").exits(0).says("Signed by ours@example.org");
    let json = space.oneknob(&["audit", "copy", "--signers", "ours.allowed", "--format", "json"]);
    assert_eq!(serde_json::from_str::<Value>(&json.stdout).unwrap()["signer"], "ours@example.org");
    against("other.allowed").exits(4).says("ED25519 key SHA256:").says("does not allow that key");
    against("git.allowed").exits(4).says("namespace `oneknob`");

    // The time of finishing is the one thing that only the id and the signature hold.
    let mut seal = space.json("copy/provenance.json");
    seal["finished"] = json!("2001-01-01T00:00:00Z");
    rewrite(&space, "copy/provenance.json", &seal.to_string());
    against("ours.allowed").exits(4).says("was altered").never_says("Signed by");
    rewrite(&space, "out/results.json", "{}");
    space.oneknob(&["audit", "out", "--signers", "ours.allowed"]).exits(4).never_says("Signed by");
    space.oneknob(&["sign", "out", "--key", "ours"]).exits(4).says("so it is not signed");
}

#[test]
#[ignore = "needs ssh-keygen and python3"]
fn a_passphrase_is_asked_for_on_the_terminal_where_there_is_a_display() {
    let space = cohort();
    space.sh("ssh-keygen -q -t ed25519 -N 'made up' -f key");
    let typist = r"
import os, pty, sys
def answer(terminal):
    shown = os.read(terminal, 1024)
    if b'passphrase' in shown:
        os.write(terminal, b'made up\n')
    return shown
sys.exit(pty.spawn(sys.argv[1:], answer, lambda _: b'') != 0)";
    let mut python = std::process::Command::new("python3");
    python.args(["-c", typist, env!("CARGO_BIN_EXE_oneknob"), "sign", "out", "--key", "key"]);
    python.current_dir(space.root()).env("DISPLAY", "none").env("SSH_ASKPASS", "false");
    Ran::of(python.env_remove("SSH_ASKPASS_REQUIRE").env_remove("SSH_AUTH_SOCK"))
        .exits(0)
        .says("Signed in");
}
