//! The log and the store, driven through their public interface on a disk in memory.
//! Seeded tests print their seed, which shows when they fail.
#![cfg(test)]

mod files;
mod log_crashes;
mod log_damage;
mod model;
mod outboxes;
mod rig;
mod space;
mod store_damage;
mod traffic;
mod view;
