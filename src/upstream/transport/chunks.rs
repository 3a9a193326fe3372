//! Where an HTTP/1.1 response body ends, and which of its bytes are payload. It keeps no bytes between reads.

use std::io;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, StatusCode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Expecting {
    Bytes(u64),
    Close,
    /// The digits so far.
    ChunkSize(Option<u64>),
    RestOfSizeLine(u64),
    ChunkData(u64),
    ChunkEnd,
    Trailer {
        line_is_empty: bool,
    },
    Nothing,
}

impl Expecting {
    pub(super) fn of(status: StatusCode, headers: &HeaderMap) -> io::Result<Self> {
        if matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            return Ok(Self::Nothing);
        }
        if let Some(coding) = headers.get(TRANSFER_ENCODING) {
            let is_chunked = coding.as_bytes().eq_ignore_ascii_case(b"chunked");
            return is_chunked.then_some(Self::ChunkSize(None)).ok_or_else(|| invalid("an unknown transfer coding"));
        }
        let Some(length) = headers.get(CONTENT_LENGTH) else { return Ok(Self::Close) };
        let agreed = headers.get_all(CONTENT_LENGTH).iter().all(|other| other == length);
        match length.to_str().ok().filter(|_| agreed).and_then(|length| length.parse().ok()) {
            Some(0) => Ok(Self::Nothing),
            Some(length) => Ok(Self::Bytes(length)),
            None => Err(invalid("a bad Content-Length")),
        }
    }

    /// Moves the payload in `bytes` to their front. Returns its size, and how many bytes belonged to the body at all.
    pub(super) fn decode(&mut self, bytes: &mut [u8]) -> io::Result<(usize, usize)> {
        let (mut payload, mut read) = (0, 0);
        while let Some(&byte) = bytes.get(read) {
            let (left, then, after): (_, fn(u64) -> Self, _) = match *self {
                Self::Nothing => break,
                Self::Close => return Ok((bytes.len(), bytes.len())),
                Self::Bytes(left) => (left, Self::Bytes, Self::Nothing),
                Self::ChunkData(left) => (left, Self::ChunkData, Self::ChunkEnd),
                framing => {
                    *self = framing.after(byte).ok_or_else(|| invalid("a bad chunk"))?;
                    read += 1;
                    continue;
                }
            };
            let count = (bytes.len() - read).min(usize::try_from(left).unwrap_or(usize::MAX));
            bytes.copy_within(read..read + count, payload);
            (payload, read) = (payload + count, read + count);
            *self = if left == count as u64 { after } else { then(left - count as u64) };
        }
        Ok((payload, read))
    }

    /// The state after one byte of chunk framing.
    fn after(self, byte: u8) -> Option<Self> {
        Some(match (self, byte) {
            (Self::ChunkSize(size), _) if let Some(digit) = char::from(byte).to_digit(16) => {
                Self::ChunkSize(Some(size.unwrap_or(0).checked_mul(16)? + u64::from(digit)))
            }
            (Self::ChunkSize(Some(0)) | Self::RestOfSizeLine(0), b'\n') => Self::Trailer { line_is_empty: true },
            (Self::ChunkSize(Some(size)) | Self::RestOfSizeLine(size), b'\n') => Self::ChunkData(size),
            (Self::ChunkSize(Some(size)), b'\r' | b';' | b' ' | b'\t') | (Self::RestOfSizeLine(size), _) => {
                Self::RestOfSizeLine(size)
            }
            (Self::ChunkEnd | Self::Trailer { .. }, b'\r') => self,
            (Self::ChunkEnd, b'\n') => Self::ChunkSize(None),
            (Self::Trailer { line_is_empty: true }, b'\n') => Self::Nothing,
            (Self::Trailer { .. }, _) => Self::Trailer { line_is_empty: byte == b'\n' },
            _ => return None,
        })
    }
}

pub(super) fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the response has {what}"))
}
