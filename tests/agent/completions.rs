//! Completions and help, in both programs.

use std::process::Command;

use pipe_tests::{Background, binary};

const PROGRAMS: [&str; 2] = ["pipe-agent", "kubectl-pipe"];

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        $(complete -p "$1" | sed 's/.*-F \([^ ]*\).*/\1/') "$1" "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[@]}""#;
    for program in PROGRAMS {
        for (typed, completed) in [
            ("repo", "report\n"),
            ("profile --rec", "--record\n"),
            ("report -o ht", "html\n"),
        ] {
            let mut bash = Command::new("bash");
            bash.args(["-c", script]).arg(binary(program)).arg(program);
            let run = Background::spawn(bash.args(typed.split(' '))).wait();
            assert_eq!(run.stdout, completed, "{program} {typed}: {run:?}");
        }
    }
}

#[test]
fn help_has_examples() {
    for program in PROGRAMS {
        for command in [None, Some("top"), Some("profile"), Some("report")] {
            let mut help = Command::new(binary(program));
            let run = Background::spawn(help.args(command).arg("--help")).wait();
            assert!(run.stdout.contains("Examples:"), "{run:?}");
        }
    }
}
