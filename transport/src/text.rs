//! Small files of text, however an editor or a shell saved them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Far more than any settings, invite or certificate chain, so that a wrong file is not read to its end.
const MAX_MIB: u64 = 1;

fn read_lossy(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes)? as u64 > MAX_MIB << 20 {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {MAX_MIB}MiB")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

/// Reads UTF-8 or, after its byte-order mark, UTF-16. The mark is dropped. An error never quotes the text.
pub fn read(source: impl Read) -> io::Result<String> {
    let text = read_lossy(source)?;
    // UTF-16 without its mark passes for UTF-8, but for its zeros.
    match text.lines().position(|line| line.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        None => Ok(text),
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

/// As [`read_file`], but the comments between a PEM file's blocks may be in any encoding.
pub fn read_pem(path: &Path) -> io::Result<String> {
    read_lossy(File::open(path)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latin_1_comment_is_an_error_except_in_pem() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"a\n# Z\xfcrich\nb").unwrap();
        assert!(read_file(file.path()).unwrap_err().to_string().starts_with("line 2 is not UTF-8"));
        assert!(read_pem(file.path()).unwrap().ends_with("rich\nb"));
    }
}
