//! Files and words as people save and paste them.

use std::fs;

use crate::relay::Relay;

/// As Unix, Notepad and PowerShell save it.
fn savings(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), windows.clone().into()]
}

#[test]
fn settings_credentials_and_invites_mean_the_same_however_they_were_saved() {
    let relay = Relay::with_peers();
    let credentials = fs::read_to_string(relay.path("alice/credentials.toml")).unwrap();
    for (form, home) in ["a", "b", "c", "d"].into_iter().enumerate() {
        let save = |name, text: &str| relay.file(name, &savings(text)[form]);
        let settings = save("settings.toml", "# naïve\nname = 'Node-1'\n[device]\nwindow_messages = 32\n");
        let shown = relay.admin("config show --json").arg(settings).ok().object();
        assert!(shown["name"] == "node-1" && shown["device"]["window_messages"] == 32, "{shown}");
        let settings = save("work.toml", "[poll]\nwait = '61s'\n");
        relay
            .run("bob", "work --config")
            .arg(settings)
            .arg("--")
            .arg("true")
            .fails(2, r#"poll.wait is "61s""#);

        save("alice/credentials.toml", &credentials);
        assert_eq!(relay.run("alice", "send BOB x --json").ok().object()["id"], format!("bob:{}", form + 1));

        let invite = save("invite", &relay.admin("peer invite Bob").ok().text());
        let login = relay.run(home, "login --json").arg(format!("@{}", invite.display()));
        assert_eq!(login.ok().object()["name"], "bob");
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let relay = Relay::new();
    let unmarked = &savings("name = 'one'\n")[1][2..];
    for (bytes, cause) in [(&b"\n# na\xefve\n"[..], "line 2 is not UTF-8"), (unmarked, "line 1 is not UTF-8")]
    {
        relay.admin("config check").arg(relay.file("settings.toml", bytes)).fails(1, cause);
    }
    relay.run("new", "login").arg(relay.file("invite", "")).fails(1, "write @");
}

#[test]
fn a_wrapped_invite_works_without_quotes() {
    let relay = Relay::with_peers();
    let invite = relay.admin("peer invite bob").ok().text();
    // A word that starts with a dash would be a flag.
    let cut = 40 + invite[40..].find(char::is_alphanumeric).unwrap();
    let login = relay.run("new", &format!("login --json {} {}", &invite[..cut], &invite[cut..]));
    assert_eq!(login.ok().object()["name"], "bob");
}
