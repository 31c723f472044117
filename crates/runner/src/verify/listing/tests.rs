use std::fs;

use super::disassembly::normalise;
use super::*;

fn changed(old: &str, new: &str) -> u64 {
    changed_lines(old.as_bytes(), new.as_bytes(), u64::MAX).unwrap().unwrap()
}

/// Builds `source` as `name` with these flags, and lists it.
fn listed(name: &str, source: &str, flags: &[&str], tool: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(name), source).unwrap();
    let mut cc = Command::new("cc");
    assert!(
        cc.args(flags).args([name, "-o", "built"]).current_dir(&dir).status().unwrap().success()
    );
    let path = dir.path().join("built");
    String::from_utf8(listing(&path, fs::read(&path).unwrap(), &DEMANDED, &[tool]).unwrap())
        .unwrap()
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn only_the_changed_instruction_differs(tool: &str) {
    let source = "
        .globl work
        work: lea table(%rip), %rsi
        1: test %rdi, %rdi; jz 2f
        STEP
        call helper; call puts@PLT; dec %rdi; jmp 1b
        2: ret
        .p2align 4
        helper: cmpq $0, table(%rip); jne helper; ret
        .section .text.startup
        start: jmp helper
        .data
        table: .quad 0
        .section .note.GNU-stack\n";
    for flags in [["-c"], ["-shared"]] {
        let list = |step| listed("a.s", &source.replace("STEP", step), &flags, tool);
        let (short, long) = (list("inc %eax"), list("movabs $0x1122334455667788, %rax"));
        assert_eq!(changed(&short, &long), 1, "{short}\n{long}");
        assert!(
            short.lines().all(|line| line.starts_with("    ") != line.ends_with(':')),
            "{short}"
        );
        for text in ["work:\n", ".L1:\n", "je .L2\n", "jmp .L1\n", "jmp helper\n", " puts"] {
            assert!(short.contains(text), "no {text:?} in {short}");
        }
        assert!(!short.contains("built"));
        // What an instruction refers to is part of it, and a nop that runs is no padding.
        for (one, other) in [("call puts@PLT", "call helper"), ("jz 1b", "jz 2f"), ("", "nop")] {
            assert_eq!(changed(&list(one), &list(other)), 1);
        }
    }
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn an_instruction_of_another_length_changes_one_line() {
    only_the_changed_instruction_differs("objdump");
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
#[ignore = "needs llvm-objdump"]
fn llvm_objdump_serves_as_well() {
    only_the_changed_instruction_differs("llvm-objdump");
}

#[test]
fn compiled_code_lists_the_same_wherever_it_was_built() {
    let list = || listed("a.c", "int triple(int x) { return 3 * x; }", &["-c", "-O1"], "objdump");
    assert!(list().contains("triple:\n    "));
    assert_eq!(list(), list());
}

#[test]
fn archives_and_arm_branches_lose_their_addresses() {
    let member = "a.o:     file format elf64-littleaarch64\n\nDisassembly of section .text:\n\n\
                  0000000000000000 <f<int>(int)>:\n   0:\tnop\n   4:\tsubs\tx0, x0, #0x1\n\
                  \x20  8:\tb.ne\t4 <f<int>(int)+0x4>  // b.any\n   c:\tbl\t0 <g>\n\
                  \t\t\tc: R_AARCH64_CALL26\tg\n  10:\tret\n  14:\tnop\n";
    let expected =
        "f<int>(int):\n    nop\n.L1:\n    subs x0, x0, #0x1\n    b.ne .L1\n    bl g\n    ret\n";
    assert_eq!(
        normalise(&format!("In archive /a/b.a:\n\n{member}{member}")),
        Some(expected.repeat(2))
    );
    assert_eq!(normalise("a.o:     file format elf64-x86-64\n"), None);
}

#[test]
fn a_file_without_a_listing_is_an_error_only_on_demand() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "mov\n").unwrap();
    assert_eq!(text_of(file.path(), false).unwrap().unwrap(), b"mov\n");
    let long = "a\n".repeat(DEMANDED.lines + 1);
    for (bytes, words) in [
        (&b"a\0b"[..], "neither UTF-8 text nor"),
        (b"\x7fELF, cut short", "cannot disassemble"),
        (long.as_bytes(), "200000 lines"),
    ] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(text_of(file.path(), false).unwrap(), None);
        let error =
            oneknob_format::error::Error::of(&text_of(file.path(), true).unwrap_err()).rendered();
        assert!(error.contains(words) && error.contains("\nhelp: "), "{error}");
    }
    assert!(
        disassemble(file.path(), &["no-such-objdump"])
            .unwrap_err()
            .rendered()
            .contains("install objdump")
    );
}

#[test]
fn changed_lines_is_the_larger_side_of_a_minimal_diff() {
    assert_eq!(changed("a\nb\nc\n", "a\nb\nc\n"), 0);
    assert_eq!(changed("a\nb\nc\n", "a\nx\ny\nc\n"), 2);
    assert_eq!(changed("a\nb\nc\nd\n", "b\nc\nd\na\n"), 1);
    assert_eq!(changed("a\n", "a"), 1);
    assert_eq!(changed("", "a\n\n"), 2);
}

#[test]
fn the_diff_keeps_a_longest_common_subsequence() {
    let lines = || proptest::collection::vec(b'a'..=b'z', 0..600);
    let config = proptest::test_runner::Config {
        cases: 40,
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        failure_persistence: None,
        ..Default::default()
    };
    proptest::proptest!(config, |(old in lines(), new in lines())| {
        let mut common = vec![0; new.len() + 1];
        for line in &old {
            let above = common.clone();
            for (j, other) in new.iter().enumerate() {
                common[j + 1] = (above[j] + usize::from(line == other)).max(above[j + 1]).max(common[j]);
            }
        }
        let text = |lines: &[u8]| lines.iter().flat_map(|&line| [line, b'\n']).collect::<Vec<_>>();
        let expected = old.len().max(new.len()) - common[new.len()];
        let within = |most: usize| changed_lines(&text(&old), &text(&new), most as u64).unwrap();
        assert_eq!([within(usize::MAX), within(expected)], [Some(expected as u64); 2]);
        assert!(expected == 0 || within(expected - 1).is_none());
    });
}

#[test]
fn a_block_that_moved_far_is_found_at_the_edge_of_the_band() {
    let lines: Vec<String> = (0..6000).map(|line| format!("{line}\n")).collect();
    for moved in [127, 128, 129, 2500] {
        let (old, new) = (lines.concat(), [&lines[moved..], &lines[..moved]].concat().concat());
        assert_eq!([changed(&old, &new), changed(&new, &old)], [moved as u64; 2]);
        assert_eq!(changed_lines(old.as_bytes(), new.as_bytes(), moved as u64 - 1).unwrap(), None);
    }
}
