//! Scenario tests of the Waypost message relay
