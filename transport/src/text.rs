//! Small files of text, however an editor or a shell saved them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Far more than any settings, invite or certificate chain, so that a wrong file is not read to its end.
const MAX_MIB: u64 = 1;

/// Reads UTF-8 or, after its byte-order mark, UTF-16. The mark is dropped. An error never quotes the text.
pub fn read(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)? as u64 > MAX_MIB << 20 {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {MAX_MIB}MiB")));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // UTF-16 without its mark passes for UTF-8, but for its zeros.
    match text.lines().position(|line| line.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        None => Ok(text.into()),
        Some(index) => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("line {} is not UTF-8 text: save it as UTF-8", index + 1),
        )),
    }
}

/// As [`read`], from a file.
pub fn read_file(path: &Path) -> io::Result<String> {
    read(File::open(path)?)
}
