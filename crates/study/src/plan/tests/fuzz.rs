//! Seeded random input for placeholders, scripts and whole manifests.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::commands::{assert_survives, stdout_of, study, toml};
use super::design::EVERY_ROLE;
use super::*;

/// Pieces of shell and of placeholders, for fuzzing.
fn soup(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(pieces), 0..most).prop_map(|all| all.concat())
}

#[rustfmt::skip]
const SYNTAX: &[&str] = &[
    "{{knob.k}}", "{{", "}}", "{", "}", "'", "\"", "`", "\\", "$", "$(", "((", "(", ")", "${", "<<",
    "<", ">", "-", "\n", " ", "\t", "#", ";", ";;", "|", "&", "case ", " in ", "esac", "a", "é", "=",
    "*", "~", "%s", "\r", "\u{1b}",
];

/// `PROPTEST_CASES` makes a longer run of it.
fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_value_survives_a_real_shell(value in soup(SYNTAX, 8), more in "[^\\x00]{0,6}") {
        assert_survives(&(value + &more));
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_text_gives_a_plan_or_an_error(text in soup(SYNTAX, 14), shell: bool) {
        let key = if shell { "shell" } else { "command" };
        let (plan, problems) = attempt(&study(key, &text, "'v'"), &[]);
        prop_assert_eq!(plan.is_none(), said(&problems).contains("error"));
    }

    #[test]
    fn words_split_as_in_shlex(text in soup(&["'", "\"", "\\", " ", "\t", "a", "é", "$"], 12)) {
        let line = format!("x {text}.");
        let words = attempt(&study("command", &line, "1"), &[]).0;
        prop_assert_eq!(words.map(|plan| argv(&plan.cases[0].setups[0])), shlex::split(&line));
    }
}

const SLOT: &str = "{{knob.k}}";

/// One of `forms`, with each `@` in it replaced by something from `inner`.
fn filled(forms: &'static [&'static str], inner: BoxedStrategy<String>) -> BoxedStrategy<String> {
    let fill = |(form, inner): (&str, [String; 3])| {
        let mut pieces = form.split('@');
        let first = pieces.next().unwrap().to_owned();
        pieces.zip(inner).fold(first, |text, (piece, inner)| text + &inner + piece)
    };
    (select(forms), [inner.clone(), inner.clone(), inner]).prop_map(fill).boxed()
}

/// Well-formed scripts that print their words, with placeholders under many kinds of quoting.
fn script() -> BoxedStrategy<String> {
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        SLOT, SLOT, "'{{knob.k}}'", "\"{{knob.k}}\"", "'\"{{knob.k}}\\'", "\"'{{knob.k}}\\\"\"",
        "\"\\\\{{knob.k}}\"", "\"$u\"", "\"$u{{knob.k}}\"", "$#", "\"$\"", "''", "\\'", "\\\"", "\\\\",
        "\\ ", "\\)", "a#", "\\\na", "${u:-\"'\"}", "\"${u:-'}\"", "${u:-'}'}", "${#u}", "${u#\\'}",
        "\"${u#'\"'}\"", "$((1 << (2)))", "`echo \"'\"`", "\"`echo '\\\"'`\"", "')'", "\"(\n#\"",
        "case", "esac", "in",
    ];
    #[rustfmt::skip]
    const COMMANDS: &[&str] = &[
        "printf '[%s]' @ @", "v=@; printf '[%s]' \"$v\"", "for w in @ @; do printf '[%s]' \"$w\"; done",
        "printf '[%s]' @ \\\n @ 2>&1", "set -- @; printf '[%s]' \"$*\"", "2>&1 printf '[%s]' @",
    ];
    #[rustfmt::skip]
    const AROUND: &[&str] = &[
        "@; @", "@ && @", "@ | cat", "( @ )", "{ @; }", "if @; then @; fi", "f() { @; }; f",
        "printf '[%s]' \"$( @ )\"{{knob.k}}", "v=$( @ ); printf '[%s]' \"$v{{knob.k}}\"",
        "printf '[%s]' \"'$( @ ){{knob.k}}\"", "case x in y|z) @;; x) @;; esac", "case x in (x) @\nesac",
        "case esac\nin\n(esac) @ ;; esac", "case x in x) case y in y) @;; esac esac",
        "@ # it's (\"\n@", "cat <<END\nit's \"(\nEND\n@", "cat <<-'E'\"N\"\n\t`$(\n\tEN\n@",
        "cat <<A; cat <<\\B\n'\nA\n\"\nB\n@", "for case in esac; do @; done",
        "for w do :; done; @", "for w do case x in x) :;; esac; done; @", "! ! @", "v=1 : case; @",
    ];
    let word = prop::collection::vec(select(PIECES), 1..4).prop_map(|pieces| pieces.concat());
    let command = filled(COMMANDS, word.boxed());
    command.prop_recursive(4, 64, 2, |inner| filled(AROUND, inner)).boxed()
}

/// What the real shell prints, unless it refuses the script.
fn printed_by_sh(script: &str) -> Option<String> {
    let output = std::process::Command::new("sh").args(["-ec", script]).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

proptest! {
    #![proptest_config(seeded(64))]

    /// The shell itself says where a harmless value lands. An awkward one must land just there.
    #[test]
    fn a_value_stays_text_in_any_script(script in script(), value in soup(SYNTAX, 4)) {
        let value = format!(" * '{value}\" $(exit 1)  ");
        if let Some(expected) = printed_by_sh(&script.replace(SLOT, "%MARK%")) {
            let printed = stdout_of(&study("shell", &script, &toml(&value)));
            prop_assert_eq!(printed, expected.replace("%MARK%", &value));
        }
    }
}

/// Between them they use every table.
const STUDIES: &[&str] = &[
    EVERY_ROLE,
    "[arms.a]\n[arms.b]\ncontrol = true\n[measure]\nkind = 'reported'\nboundary = 'b'\ncommand = 'x'\n\
     [metrics.m]\nunit = 'ns'\nbits = 32\nshift = 1\nfrequency = 1e9\noverhead = 2\nexact = true\n",
    "templates = ['c']\npass_env = ['A']\n[knobs]\nc = ['x', '{{case.n.f}}']\nr = 'v1'\n[arms.a]\n\
     [arms.b]\nset.r = 'v2'\n[cases]\nn = [{ name = 'p', f = 1 }]\n[env]\nE = []\n\
     [sources.s]\ngit = '.'\nrev = '{{knob.r}}'\npatches = ['p']\n[tools.t]\npath = 't'\n\
     version = 't -v'\n[steps.b]\nsource = 's'\nshell = '{{tool.t}}'\noutputs = ['*.o']\n\
     scratch = ['c']\nstdout_lacks = 'x'\n[measure]\nkind = 'reported'\nboundary = 'b'\n\
     format = 'regex'\ncommand = '{{knob.c}}'\ncwd = '{{step.b}}'\ncpus = '0-1'\ntimeout = '1s'\n\
     exit_codes = [0, 1]\noutputs = ['o']\nprepare = 'p'\n[measure.service]\n\
     command = 's {{port}}'\nready = 'r'\n[metrics.m]\npattern = '(.*)'\nunit = 'ns'\n\
     [metrics.z]\nsize_of = 'o'\n[[verify]]\n\
     output = 'o'\nshell = 'cmp {{output}} {{baseline}}'\narms = ['b']\n[model]\ncommand = 'm'\n\
     metric = 'm'\n[replay]\norder = [['a', 'b'], ['b', 'a']]\nrounds = 20\nseed = 1\n\
     [analysis]\nconfidence = 0.9\nmargin = 0.1\nfail_beyond = 0.1\n[slurm]\ntime_limit = '1h'\n",
    "[knobs]\nk = 1\n[arms.a]\n[arms.b]\nsweep.k = [2, 3]\n[arms.r]\nreference = true\nentry = 'g'\n\
     [[cases]]\nshape = [[2, 3]]\n[sources.d]\npath = 'd'\nexclude = ['*.o']\n[measure]\n\
     kind = 'native'\nlibrary = '{{source.d}}/k.so'\nentry = 'f'\nargs = ['x', 'y', '{{knob.k}}']\n\
     metrics = ['tsc']\n[buffers.x]\nfile = '{{source.d}}/x.f32'\n[buffers.y]\nrole = 'output'\n\
     dtype = 'f32'\nshape = '{{case.shape}}'\n[[verify]]\noutput = 'y'\ncompare = 'numeric'\n\
     atol = 0.5\nexpected = '{{source.d}}/y.f64'\n[[verify]]\nartifact = '{{source.d}}/k.so'\n\
     max_changed_lines = 1\n[replay]\nwarmup = '1ms'\nsamples = 3\nstop = 'decided'\n\
     budget = '1s'\n[host]\nmax_steal = 0.1\n",
];

#[rustfmt::skip]
const VALUES: &[&str] = &[
    "0", "-1", "1", "64", "65", "4294967296", "9223372036854775807", "-9223372036854775808", "0.0",
    "1e308", "1e-320", "0.9999999999999999", "nan", "true", "''", "'é'", "'a'", "'b'", "'/'", "'..'",
    "'0s'", "'1e30d'", "'all'", "'native'", "'stdout'", "[]", "['']", "[[]]", "[{}]", "{}",
    "{ name = [] }", "[4294967296, 4294967296, 4294967296]", "'{{knob.k}}'", "'{{knob.c}}'",
    "'{{case.n}}'", "'{{case.shape.x}}'", "'{{step.b}}'", "'{{step.link}}'", "'{{source.d}}'",
    "'{{tool.t}}'", "'{{port}}'", "'{{output}}'", "'{{'", "2020-01-01", "\"\\u001b\\n\"",
];

/// Makes one edit of the kind that a person does: to a line, a key, a value or a character.
fn mutate(lines: &mut Vec<String>, (kind, at, other): (u8, Index, Index)) {
    let donors = Vec::from_iter(STUDIES.iter().flat_map(|study| study.lines()));
    let (at, donor) = (at.index(lines.len()), *other.get(&donors));
    let line = lines[at].clone();
    let (key, value) = line.split_once('=').unwrap_or(("key ", " 1"));
    match kind {
        0 | 1 => drop(lines.remove(at)),
        2 | 3 => lines.insert(at, donor.to_owned()),
        4 => lines[at] = format!("{}={value}", donor.split('=').next().unwrap()),
        5 => {
            let cut = line.char_indices().nth(other.index(line.len() + 1));
            lines[at].insert_str(cut.map_or(0, |(at, _)| at), other.get::<&str>(SYNTAX));
        }
        _ => lines[at] = format!("{key}= {}", other.get(VALUES)),
    }
}

#[test]
fn the_studies_to_mutate_are_valid() {
    STUDIES.iter().for_each(|study| drop(plan(study)));
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_mutated_manifest_gives_a_plan_that_can_be_stored_or_an_error(
        study in select(STUDIES),
        edits in prop::collection::vec((0..12u8, any::<Index>(), any::<Index>()), 1..4),
    ) {
        let mut lines = Vec::from_iter(study.lines().map(String::from));
        edits.into_iter().for_each(|edit| mutate(&mut lines, edit));
        let text = lines.join("\n");
        let (plan, problems) = attempt(&text, &[]);
        prop_assert_eq!(plan.is_none(), said(&problems).contains("error: "), "{}", text);
        if let Some(plan) = plan {
            let stored = oneknob_format::cohort::to_json(&plan).unwrap();
            prop_assert_eq!(&serde_json::from_slice::<Plan>(&stored).unwrap(), &plan, "{}", text);
        }
    }
}
