//! The short, seeded runs of the fuzz targets, and all that the long ones have found.

use waypost_tests::fuzz::rehearse;

#[test]
fn frames() {
    rehearse("frames", 10_000);
}

#[test]
fn calls() {
    rehearse("calls", 10_000);
}

#[test]
fn invite() {
    rehearse("invite", 2000);
}

#[test]
fn segment() {
    rehearse("segment", 2000);
}

#[test]
fn record() {
    rehearse("record", 2000);
}

#[test]
fn checkpoint() {
    rehearse("checkpoint", 40);
}

#[test]
fn backup() {
    rehearse("backup", 10);
}

#[test]
fn session() {
    rehearse("session", 300);
}
