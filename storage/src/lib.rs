//! The commit log, outbox state and Raft storage of the Waypost message relay
