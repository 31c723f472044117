//! Each side of `vs` is built as the user builds it: with every module, and with ignored settings.

use crate::support::Ran;
use crate::vs::App;

/// The medians of a brief run.
fn medians(app: &App, dir: &str, more: &[&str]) -> Vec<f64> {
    let out = app.0.path("out").display().to_string();
    app.0.sh("rm -rf out");
    let args = ["vs", "main", "--replicas", "1", "--budget", "50ms", "--out", &out];
    Ran::of(&mut app.command(dir, &[&args, more].concat())).exits(0);
    app.medians().into_iter().map(|(_, median)| median).collect()
}

#[test]
fn an_ignored_configuration_of_cargos_reaches_both_sides_or_is_refused() {
    let main =
        r#"fn main() { println!("BenchmarkA 1 {} ns/op", option_env!("COST").unwrap_or("1")); }"#;
    let files =
        [("Cargo.toml", &*super::package("app")), ("src/main.rs", main), (".gitignore", ".cargo")];
    let app = App::new(&files);
    app.write(".cargo/config.toml", "env.COST = '7'\n");
    app.write("notes", "");
    let command =
        ["--all", "--format=go", "--build", "cargo build --offline", "--", "target/debug/app"];
    assert_eq!(medians(&app, "app", &command), [7.0, 7.0]);

    app.write(".cargo/config.toml", &format!("paths = ['{}/dep']", app.0.path("app").display()));
    app.vs(&command).exits(2).says("names the checkout");
    app.write(".cargo/config.toml", "[registry]\ntoken = 'abc'\n");
    app.vs(&command).exits(2).says("holds a secret").says("credentials.toml");
}

#[test]
#[ignore = "needs make"]
fn an_ignored_file_that_a_makefile_includes_is_lent_unless_the_build_makes_it() {
    let makefile = "-include local.mk made.mk\nout:\n\techo BenchmarkA 1 $(LOCAL)$(MADE) ns/op > out\n\
                    %.mk: %.in\n\tcp $< $@\n";
    let app = App::new(&[("Makefile", makefile), ("made.in", "MADE = 1"), (".gitignore", "*.mk")]);
    app.sh("echo LOCAL = 5 > local.mk; echo MADE = 2 | tee made.in > made.mk");
    let command = ["--format", "go", "--build", "make", "--", "cat", "out"];
    assert_eq!(medians(&app, "app", &command), [51.0, 52.0]);
}

#[test]
#[ignore = "needs Go"]
fn every_go_module_is_built_in_the_workspace_that_lists_it() {
    let benchmark = |package: &str, import: &str, cost: &str| {
        format!(
            "package {package}\nimport \"testing\"\n{import}\n\
             func BenchmarkA(b *testing.B) {{ b.ReportMetric({cost}, \"ns/op\") }}\n"
        )
    };
    let app = App::in_go(&[
        (".gitignore", "go.work*"),
        ("go.mod", "module a.test/top\ngo 1.21\n"),
        ("top_test.go", &benchmark("top", "import \"a.test/core\"", "core.Cost")),
        ("core/go.mod", "module a.test/core\ngo 1.21\n"),
        ("core/core.go", "package core\nconst Cost = 100\n"),
        ("unlisted/go.mod", "module a.test/unlisted\ngo 1.21\n"),
        ("unlisted/deep/deep_test.go", &benchmark("deep", "", "7")),
        ("testdata/go.mod", "module a.test/data\ngo 1.21\n"),
        ("testdata/data_test.go", &benchmark("data", "", "not Go")),
    ]);
    app.sh("printf 'go 1.21\\nuse .\\nuse ./core\\n' > go.work; sed -i s/100/300/ core/core.go");
    assert_eq!(medians(&app, "app", &[]), [100.0, 300.0, 7.0, 7.0]);

    app.sh("mv go.work ..");
    app.vs(&["main"]).exits(2).says("lies outside the repository");
}
