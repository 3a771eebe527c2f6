//! Looking at a disk's files, and harming them.

use std::collections::BTreeMap;

use waypost_storage::{
    Damage, Error,
    disk::{Access, Disk, MemoryDisk},
};

/// Another disk with the same files. Those of `disk` must be synced, and it takes no more writes.
pub(crate) fn copy(disk: &MemoryDisk) -> MemoryDisk {
    disk.cut_power(0)
}

pub(crate) fn read(disk: &MemoryDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name, Access::Read).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read_at(&mut bytes, 0).unwrap();
    bytes
}

pub(crate) fn write(disk: &MemoryDisk, name: &str, offset: u64, bytes: &[u8]) {
    disk.open(name, Access::Write).unwrap().write_at(bytes, offset).unwrap();
}

pub(crate) fn flip(disk: &MemoryDisk, name: &str, offset: u64) {
    write(disk, name, offset, &[read(disk, name)[offset as usize] ^ 0x10]);
}

pub(crate) fn named(disk: &MemoryDisk, prefix: &str) -> Vec<String> {
    disk.list().unwrap().into_iter().filter(|name| name.starts_with(prefix)).collect()
}

/// The checksum of each file.
pub(crate) fn digest(disk: &MemoryDisk) -> BTreeMap<String, u32> {
    named(disk, "").into_iter().map(|name| (name.clone(), crc32fast::hash(&read(disk, &name)))).collect()
}

pub(crate) fn damage(file: &str, offset: u64, problem: &str) -> Damage {
    Damage { file: file.into(), offset, problem: problem.into() }
}

#[track_caller]
pub(crate) fn diagnosis(error: Error) -> Damage {
    match error {
        Error::Damaged(damage) => damage,
        other => panic!("not called damage: {other}"),
    }
}
