//! Peers' text on a terminal and in a pipe.

use std::{ffi::OsStr, fs::File, io::Read, os::unix::ffi::OsStrExt};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::{process::Run, relay::Relay};

/// What the command shows when its output is a terminal.
pub(crate) fn on_terminal(run: Run) -> String {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let path = ptsname(&screen, Vec::new()).unwrap();
    let running =
        run.stdout(File::options().write(true).open(OsStr::from_bytes(path.as_bytes())).unwrap()).spawn();
    let mut shown = Vec::new();
    // A terminal ends with an error once its last writer has gone.
    File::from(screen).read_to_end(&mut shown).ok();
    running.wait().ok();
    String::from_utf8(shown).unwrap().replace("\r\n", "\n")
}

#[test]
fn control_characters_are_spelled_out_on_a_terminal_and_untouched_in_a_pipe() {
    let relay = Relay::with_peers();
    let (text, spelled) = ("é\x1b[2J\r\u{9b}\x7f\u{202e}", r"é\u001b[2J\u000d\u009b\u007f\u202e");
    relay.run("alice", "send bob").arg(text).ok();
    let json = on_terminal(relay.run("bob", "recv --json --count 1 --no-ack"));
    assert!(json.trim_end().chars().all(|c| c == 'é' || (' '..='~').contains(&c)), "{json:?}");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["body"], text);

    relay.run("alice", "send bob").feed(b"a\tb\n\x9b").ok();
    assert_eq!(on_terminal(relay.run("bob", "recv --count 2 --no-ack")), format!("{spelled}\na\tb\n\\x9b\n"));
    assert_eq!(
        relay.run("bob", "recv --count 2 --raw").ok().stdout,
        [text.as_bytes(), b"a\tb\n\x9b"].concat()
    );

    relay.run("alice", "presence idle").arg(text).ok();
    for line in ["peer ls", "peer info alice"] {
        assert!(on_terminal(relay.admin(line)).contains(spelled));
    }
}
