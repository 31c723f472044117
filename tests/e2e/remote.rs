//! `rerun --on HOST`, against an sshd of the test's own on loopback.

use std::process::{Child, Command};

use crate::support::{Ran, Space, TWO_ARMS, wait_until};

/// A server whose logins have the home directory `there`, and an `ssh` in `bin` that knows it as `box`.
struct Server(Child);

impl Server {
    fn start(space: &Space) -> Server {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let root = space.root().display();
        space.write("sshd.conf", format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {root}/key\nAuthorizedKeysFile {root}/key.pub\n\
             StrictModes no\nPidFile none\nSetEnv HOME={root}/there ONEKNOB_LOCK={root}/.lock\n"
        ));
        space.write("ssh.conf", format!(
            "Host box\nHostName 127.0.0.1\nPort {port}\nIdentityFile {root}/key\nBatchMode yes\n\
             StrictHostKeyChecking no\nUserKnownHostsFile {root}/known\nLogLevel error\n"
        ));
        space.write(
            "bin/ssh",
            format!(
                "#!/bin/sh\necho $$ > {root}/client\nexec /usr/bin/ssh -F {root}/ssh.conf \"$@\""
            ),
        );
        space.write("there/.bashrc", "echo Welcome");
        space.sh(
            "chmod +x bin/ssh; ssh-keygen -q -t ed25519 -N '' -f key; mkdir -p /run/sshd || true",
        );
        let mut sshd = Command::new("/usr/sbin/sshd");
        let server = Server(sshd.arg("-Df").arg(space.path("sshd.conf")).spawn().unwrap());
        wait_until("sshd listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn with_ssh(space: &Space, args: &[&str]) -> Command {
    let mut command = space.command(args);
    command
        .env("PATH", format!("{}:{}", space.path("bin").display(), std::env::var("PATH").unwrap()));
    command
}

#[test]
#[ignore = "needs sshd"]
fn a_rerun_comes_back_with_its_flags_as_text_and_leaves_nothing_there() {
    let space = crate::replication::first("500", "");
    let _server = Server::start(&space);
    space.write("cost", "800");
    let question = "question=it's $(touch pwned) `x`";
    let flags =
        ["rerun", "out", "--on", "box", "--out", "back", "--expect-same", "--set", question];
    Ran::of(&mut with_ssh(&space, &flags)).exits(1).says("smaller").says("saved in       back");
    assert_eq!(space.json("back/plan.json")["question"], question[9..]);
    space.oneknob(&["audit", "back"]).exits(0);
    space.oneknob(&["combine", "out", "back"]).exits(0).says("disagree");

    let refused = ["rerun", "out", "--on", "box", "--out", "refused", "--tool", "cat=/no/such"];
    Ran::of(&mut with_ssh(&space, &refused)).exits(2).says("no program /no/such");
    assert_eq!(
        space.sh("find there -type f; ls -d refused pwned 2> /dev/null || true"),
        "there/.bashrc\n"
    );
}

#[test]
#[ignore = "needs sshd"]
fn a_lost_connection_loses_no_work() {
    let space = Space::new();
    space.write("go", "");
    let study = "steps.build.shell = 'echo >> @ROOT@/builds; until test -e @ROOT@/go; do sleep 0.05; done'\n\
                 replay.rounds = 2\nmeasure.command = 'true {{knob.k}} {{step.build}}'\n";
    space.run(&format!("{study}{TWO_ARMS}")).exits(0);
    space.sh("rm go builds");
    let _server = Server::start(&space);
    let mut command = with_ssh(&space, &["rerun", "out", "--on", "box", "--out", "back"]);
    let rerun = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    wait_until("the build has begun", || space.path("builds").exists());
    space.sh("kill -KILL $(cat client)");
    Ran::from(rerun.wait_with_output().unwrap())
        .exits(3)
        .says("was lost")
        .says("oneknob resume back");
    space.write("go", "");
    Ran::of(&mut with_ssh(&space, &["resume", "back"])).exits(0).says("Replication");
    assert_eq!(space.read("builds"), "\n");
    assert!(!space.path("back/remote.json").exists());
}

#[test]
fn a_name_that_could_be_an_option_or_a_command_reaches_no_ssh() {
    let space = crate::replication::first("500", "");
    space.write("bin/ssh", "#!/bin/sh\ntouch started");
    space.sh("chmod +x bin/ssh");
    for host in ["-oProxyCommand=x", "me@-x", "a;b", "$(a)", "a b", ""] {
        let on = format!("--on={host}");
        Ran::of(&mut with_ssh(&space, &["rerun", "out", &on, "--out", "back"]))
            .exits(2)
            .says("not the name of a host");
    }
    assert!(!space.path("started").exists() && !space.path("back").exists());
}
