//! C objects come from ccache where their preprocessed text is the same, and only there.

use super::{build, manifest, printed};
use crate::support::Space;

const MAIN: &str =
    "#include <stdio.h>\nint cost(void);\nint main(void) { printf(\"%d\\n\", cost()); }\n";

/// Builds with `compile`, and returns how many objects came from ccache.
fn hits(space: &Space, compile: &str, more: &[&str]) -> usize {
    let script = format!(
        "export CCACHE_STATSLOG=@ROOT@/log; for c in *.c; do {compile} -c $c; done; cc *.o -o app"
    );
    let step = format!("incremental = '*'\noutputs = 'app'\nrelink = true\nshell = '''{script}'''");
    manifest(space, &(step + "\n[replay]\nreplicas = 2"));
    build(space, "out", "cache", more).exits(0);
    assert!(!space.read("out/tasks.jsonl").contains("layout_not_varied"));
    space.read("log").matches("cache_hit").count()
}

#[test]
#[ignore = "needs ccache"]
fn an_unedited_file_is_not_compiled_again_and_a_shadowed_header_is_seen() {
    for compile in ["cc -Ituned -Igeneric", "ccache cc -Ituned -Igeneric"] {
        let space = Space::new();
        space.write("app/main.c", MAIN);
        space.write("app/cost.c", "#include \"cost.h\"\nint cost(void) { return COST; }\n");
        space.write("app/generic/cost.h", "#define COST 1\n");
        assert_eq!(hits(&space, compile, &[]), 0);
        space.write("app/tuned/cost.h", "#define COST 3\n");
        assert_eq!(hits(&space, compile, &[]), 1, "{compile}");
        assert_eq!(printed(&space, "out"), "3\n");
        assert_eq!(hits(&space, compile, &["--no-cache"]), 0);
    }
}

#[test]
#[ignore = "needs ccache"]
fn an_object_without_the_flags_of_relink_is_not_taken_for_one_with_them() {
    let space = Space::new();
    space.write("app/main.c", MAIN);
    space.write("app/cost.c", "int cost(void) { return 1; }\n");
    let compile = "CCACHE_DIR=@ROOT@/own ccache cc";
    assert_eq!(
        hits(&space, compile, &["--set", "steps.build.relink=false", "--set", "replay.replicas=1"]),
        0
    );
    assert_eq!(hits(&space, compile, &[]), 0);
}

#[test]
#[ignore = "needs ccache"]
fn a_file_that_the_assembler_includes_is_read_every_time() {
    for (directive, contents) in
        [(".include ", [".long 1\n", ".long 2\n"]), (r".incbin\t", ["\x01\0\0\0", "\x02\0\0\0"])]
    {
        let space = Space::new();
        space.write("app/main.c", MAIN);
        let source = r#"asm(".data; number: DIRECTIVE\"number\"; .text"); extern int number;
                        int cost(void) { return number; }"#;
        space.write("app/cost.c", source.replace("DIRECTIVE", directive));
        for (cost, number) in (1..).zip(contents) {
            space.write("app/number", number);
            hits(&space, "cc", &[]);
            assert_eq!(printed(&space, "out"), format!("{cost}\n"));
        }
    }
}
