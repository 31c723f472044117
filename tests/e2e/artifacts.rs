//! Rules on what the steps built.

use crate::support::{Ran, Space, TWO_ARMS};

/// The knob reaches `named.o` and `named.s`, and does not reach `fixed.o`.
fn with_rule(artifact: &str, rule: &str) -> Ran {
    let space = Space::new();
    let ran = space.run(&format!(
        "{TWO_ARMS}[steps.build]
        shell = '''
        echo int function_{{{{knob.k}}}} '(void) {{ return 1; }}' > named.c
        echo 'int fixed(void) {{ return 1; }}' > fixed.c
        cc -c named.c fixed.c
        cc -S named.c
        '''
        [measure]\ncommand = 'test -d {{{{step.build}}}}'\n[replay]\nrounds = 2
        [[verify]]\nartifact = '{{{{step.build}}}}/{artifact}'\n{rule}"
    ));
    space.oneknob(&["audit", "out"]).exits(0);
    assert_eq!(space.visits("replay").is_empty(), ran.code != Some(0));
    ran
}

#[test]
fn objects_that_must_be_identical() {
    with_rule("fixed.o", "").exits(0);
    with_rule("named.o", "").exits(3).says("named.o");
}

#[test]
fn objects_that_must_differ() {
    with_rule("named.o", "compare = 'different'").exits(0);
    with_rule("fixed.o", "compare = 'different'").exits(3).says("fixed.o");
}

#[test]
fn patterns_in_generated_code() {
    with_rule("named.s", "contains = ['^_?function_b:']\nlacks = ['function_a']\narms = ['on']")
        .exits(0);
    with_rule("named.s", "contains = ['function_b']").exits(3).says("function_b");
    with_rule("named.s", "lacks = ['function_b']").exits(3).says("function_b");
}

#[test]
fn an_artifact_that_was_not_made() {
    with_rule("absent.o", "compare = 'none'").exits(3).says("absent.o");
}

#[test]
fn patterns_in_an_object_file_see_its_instructions_and_its_symbols() {
    with_rule("fixed.o", r"contains = ['^\s*ret', 'fixed\.c']").exits(0);
    with_rule("fixed.o", "lacks = ['vfmadd']").exits(0);
    with_rule("fixed.o", r"lacks = ['^\s*ret']").exits(3).says("and must not");
    with_rule("fixed.o", "lacks = ['ret']\nwarn = true").exits(0).says("and must not");
}

#[test]
fn an_arm_does_not_come_from_the_build_that_a_rule_holds_it_against() {
    let space = Space::new();
    let ran = space.run(&format!(
        "{TWO_ARMS}[steps.build]\nshell = 'echo {{{{knob.k}}}} > made'
        [measure]\ncommand = 'wc -c {{{{step.build}}}}/made'\n[replay]\nrounds = 2
        [[verify]]\noutput = 'stdout'\ncompare = 'none'
        [[verify]]\nartifact = '{{{{step.build}}}}/made'\ncompare = 'different'"
    ));
    ran.exits(0);
    let page = crate::report::report(&space, "html");
    let (_, data) = page.split_once("id=\"data\">").unwrap();
    let data: serde_json::Value =
        serde_json::from_str(data.split_once("</script>").unwrap().0).unwrap();
    let needs = |arm: usize| data["lineage"]["visits"][arm][2].as_array().unwrap();
    assert!(
        needs(0).len() == 1 && needs(1).len() == 1 && needs(0) != needs(1),
        "{}",
        data["lineage"]
    );
}
