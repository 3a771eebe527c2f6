//! `config` and `completions`.

use std::process::Command;

use crate::relay::Relay;

#[test]
fn show_prints_what_serve_would_use_as_a_file_that_means_the_same() {
    let relay = Relay::new();
    let file = relay.file("given.toml", "name = 'file'\nmax_body = '1MiB'\n[device]\nsilence = '10m'");
    let show = |line| relay.admin(line).arg(&file).env("WAYPOST_MAX_BODY", "2MiB").ok();
    let shown = show("config show --json --name flag --config").object();
    assert_eq!([&shown["name"], &shown["max_body"], &shown["memory"]], ["flag", "2MiB", "512MiB"]);
    assert_eq!([&shown["device"]["silence"], &shown["device"]["heartbeat"]], ["10m", "25s"]);

    let copy = relay.file("copy.toml", show("config show --name flag").stdout);
    assert_eq!(relay.admin("config show --json").env("WAYPOST_CONFIG", &copy).ok().object(), shown);
    assert_eq!(relay.admin("config check --json").arg(&copy).ok().object()["valid"], true);
    assert!(!relay.path("node").exists());
}

#[test]
fn check_refuses_what_serve_would() {
    let relay = Relay::new();
    for (text, cause) in [
        ("max_bdy = '1MiB'", "unknown field"),
        ("max_body = '1,5MiB'", "a plain number"),
        ("max_body =\u{a0}'1MiB'", "U+00A0"),
        ("# old Mac\rmax_body = '1MiB'\r", "U+000D"),
        ("max_body = '128MiB'", "8 times max_body"),
        ("listen = '0.0.0.0:0'", "--advertise"),
        ("listen = '127.0.0.1:0'\nadvertise = ['no host']", "cannot advertise"),
    ] {
        let file = relay.file("bad.toml", text);
        for command in ["config check", "config show", "serve"] {
            assert_eq!(relay.admin(command).arg("--config").arg(&file).fails(1, cause).text(), "");
        }
    }
}

#[test]
fn bash_completes_a_subcommand() {
    let relay = Relay::new();
    let script = relay.file("waypost.bash", relay.admin("completions bash").ok().stdout);
    let ask = r#"source "$0"; COMP_WORDS=(waypost peer rev); COMP_CWORD=2; _waypost waypost rev peer; echo "${COMPREPLY[@]}""#;
    let answer = Command::new("bash").args(["-c", ask]).arg(script).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&answer.stdout), "revoke\n");
    for shell in ["zsh", "fish"] {
        assert!(relay.admin("completions").arg(shell).ok().text().contains("ungrant"));
    }
    relay.admin("completions cmd").fails(2, "bash");
}
