//! Placeholders, word splitting and scripts.

use super::*;

pub fn toml(text: &str) -> String {
    toml_edit::Value::from(text).to_string()
}

/// A study whose baseline runs `key = text` with the knob `k` at `value`, which is TOML.
pub fn study(key: &str, text: &str, value: &str) -> String {
    let text = toml(text);
    format!("[knobs]\nk = {value}\n[arms.a]\n[arms.b]\ncontrol = true\n[measure]\n{key} = {text}\n")
}

/// What the baseline's command prints when it really runs.
pub fn stdout_of(manifest: &str) -> String {
    let plan = plan(manifest);
    let words = |texts: &[oneknob_format::records::Text]| {
        Vec::from_iter(texts.iter().map(|t| t.to_string()))
    };
    let (argv, values) = match &command(&plan.cases[0].setups[0]).run {
        Invocation::Argv(argv) => (words(argv), Vec::new()),
        Invocation::Shell { script, values, .. } => {
            (vec!["sh".into(), "-ec".into(), script.clone()], words(values))
        }
    };
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("matches-a-glob"), "").unwrap();
    let names = (0..).map(oneknob_format::records::shell_variable);
    let mut child = std::process::Command::new(&argv[0]);
    let output = child.args(&argv[1..]).envs(names.zip(values)).current_dir(&dir).output().unwrap();
    assert!(output.status.success(), "{manifest}\n{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

const QUOTINGS: &str = r#"printf '[%s]' {{knob.k}} '{{knob.k}}' "{{ knob.k }}" x{{knob.k}}"y"'z'"#;

const CONSTRUCTS: &str = r#"
# it's a comment with {{knob.k}}
v={{knob.k}}; printf '[%s]' "$v" "$(printf '%s.' {{knob.k}} '{{knob.k}}' "{{knob.k}}")"
printf '[%s]' "$(case x in (y) ;; x) printf %s. {{knob.k}};; esac; (printf %s. {{knob.k}}))"
cat <<-'END' >/dev/null
	it's "open
	END
printf '[%s]' "${u:-"'"}$((1 << 2))`echo "'"`{{knob.k}}" \'{{knob.k}} a#{{knob.k}} \
  {{knob.k}}
"#;

pub fn assert_survives(v: &str) {
    let expected = format!("[{v}][{v}][{v}][x{v}yz]");
    assert_eq!(stdout_of(&study("command", QUOTINGS, &toml(v))), expected);
    assert_eq!(
        stdout_of(&study("shell", &format!("{QUOTINGS}{CONSTRUCTS}"), &toml(v))),
        format!("{expected}[{v}][{v}.{v}.{v}.][{v}.{v}.]['4'{v}]['{v}][a#{v}][{v}]")
    );
}

#[test]
fn awkward_values_arrive_unchanged() {
    for value in ["a b", "it's", "$HOME", "$(id)", "{{case.x}}", "", "*", "${cohort}", "\\", "\n"] {
        assert_survives(value);
    }
}

#[test]
fn a_list_is_several_words_only_when_it_is_a_whole_unquoted_one() {
    let line = r#"printf '[%s]' {{knob.k}} "{{knob.k}}" x{{knob.k}}"#;
    for key in ["command", "shell"] {
        assert_eq!(stdout_of(&study(key, line, "['a b', 2]")), "[a b][2][a b 2][xa b 2]");
        assert_eq!(stdout_of(&study(key, line, "[]")), "[][x]");
    }
}

#[test]
fn rare_syntax_does_not_hide_where_a_quote_or_a_substitution_ends() {
    for inner in [
        r#": "${u#'"'}""#,
        "case esac in (esac) :;; a|esac) :;; esac",
        "case x in x) case y in y) :;; esac esac",
        "case x in x) if :; then :; fi esac",
        "for w do case x in x) :;; esac done",
    ] {
        let script =
            format!(r#"printf '[%s]' "$({inner}; printf %s {{{{knob.k}}}}){{{{knob.k}}}}""#);
        assert_eq!(stdout_of(&study("shell", &script, "'a  b'")), "[a  ba  b]", "{inner}");
    }
}

#[test]
fn braces_can_be_written() {
    let line = "printf %s {{{{knob.k}}:{{{knob.k}}}:{a}";
    assert_eq!(stdout_of(&study("command", line, "1.0")), "{{knob.k}}:{1.0}:{a}");
}

#[test]
fn a_placeholder_that_might_not_stay_text_is_refused() {
    for (script, place) in [
        ("cat <<END\n{{knob.k}}\nEND", "here-document"),
        ("cat <<A <<'B'\nA\n{{knob.k}}\nB", "here-document"),
        ("echo `echo {{knob.k}}`", "backticks"),
        ("echo \"$(( (1) + {{knob.k}} ))\"", "arithmetic"),
        ("echo ${x:-{{knob.k}}}", "${...}"),
        ("echo \"${{knob.k}}\"", "after `$`"),
        ("echo \\{{knob.k}}", "backslash"),
    ] {
        refused(&study("shell", script, "1"), &[place, "stay text"]);
    }
}

#[test]
fn shell_syntax_in_a_command_points_to_shell() {
    for line in ["a | b", "a>b", "a; b", "a && b", "a $(b)", "a `b`", "a\nb", "X=1 a"] {
        refused(&study("command", line, "1"), &["`shell` in place of `command`"]);
    }
    let quoted = plan(&study("command", "\n a '|' \\> \\\n \";\"\n", "1"));
    assert_eq!(argv(&quoted.cases[0].setups[0]), ["a", "|", ">", ";"]);
}

#[test]
fn the_programs_of_a_script_are_found() {
    let script = "X=1 2>log cc a | {{knob.k}} b; cd x\nif ! \"my tool\" $(date); then $CC c; fi\n\
                  for f in one two; do exec ./run; done; case $f in three|four) ld;; esac; cc";
    let plan = plan(&study("shell", script, "['gzip', '-9']"));
    let Invocation::Shell { programs, .. } = &command(&plan.cases[0].setups[0]).run else {
        panic!()
    };
    let programs: Vec<_> = programs.iter().map(ToString::to_string).collect();
    assert_eq!(programs, ["cc", "gzip", "my tool", "date", "./run", "ld"]);
}

#[test]
fn only_a_knob_in_templates_holds_placeholders() {
    let cases = "[cases]\nn = '$(id) x'\n";
    let listed = study("command", "{{knob.k}}", "['printf', '[%s]', '{{case.n}}']") + cases;
    assert_eq!(stdout_of(&listed), "[{{case.n}}]");
    assert_eq!(stdout_of(&format!("templates = ['k']\n{listed}")), "[$(id) x]");
    let script = study("shell", "{{knob.k}}", "'printf %s. {{case.n}} | cat'") + cases;
    assert_eq!(stdout_of(&format!("templates = ['k']\n{script}")), "$(id) x.");
    refused(
        &format!("templates = ['k']\n{}", study("command", "{{knob.k}}", "'{{knob.k}}'")),
        &["another knob"],
    );
}

#[test]
fn environments_are_merged_and_an_empty_list_unsets() {
    let env = "env = { B = [], C = '{{knob.k}}' }\n[env]\nA = 1\nB = 'x'\nC = 'y'\n";
    let plan = plan(&format!("{ARMS}{ECHO}{env}"));
    let env = serde_json::json!(command(&plan.cases[0].setups[1]).env);
    assert_eq!(env, serde_json::json!({ "A": "1", "B": null, "C": "b" }));
}
