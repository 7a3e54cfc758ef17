//! A pack is one zstd frame, which ends in a checksum of its content.

use std::cell::RefCell;

use zstd_safe::{CCtx, CParameter, DCtx, get_error_name};

use crate::jobdb::format::MAX_JOB_SIZE;
use crate::sql::session::damaged;
use crate::{Result, StorageError};

/// Higher levels save few bytes of so small a pack, and take much longer.
const LEVEL: i32 = 1;

thread_local! {
    // Making a context takes as long as a pack does.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

pub fn compress(content: &[u8]) -> Result<Vec<u8>> {
    let mut pack = Vec::with_capacity(zstd_safe::compress_bound(content.len()));
    let written = COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_parameter(CParameter::CompressionLevel(LEVEL))?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        compressor.compress2(&mut pack, content)
    });
    written.map_err(|code| StorageError::Unavailable(format!("cannot make a pack: {}", get_error_name(code))))?;
    Ok(pack)
}

/// After every few of a commit's packs, lets its other rows go on to the database.
pub async fn give_way(number: i64) {
    if number % 4 == 3 {
        tokio::task::yield_now().await;
    }
}

pub fn decompress(pack: &[u8]) -> Result<Vec<u8>> {
    let size = zstd_safe::get_frame_content_size(pack).ok().flatten().filter(|size| *size <= MAX_JOB_SIZE.into());
    let mut content = Vec::with_capacity(size.ok_or_else(|| damaged("its pack has no valid header"))? as usize);
    let read = DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(&mut content, pack));
    read.map_err(|code| damaged(format_args!("its pack cannot be unpacked: {}", get_error_name(code))))?;
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flipped_bit_and_no_cut_gives_other_content() {
        let content: Vec<u8> = (0..400u32).flat_map(|number| (number * number).to_string().into_bytes()).collect();
        let pack = compress(&content).unwrap();
        assert_eq!(decompress(&pack).unwrap(), content);
        for bit in 0..pack.len() * 8 {
            let mut flipped = pack.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(decompress(&flipped).ok().is_none_or(|found| found == content), "bit {bit}");
            assert!(matches!(decompress(&pack[..bit / 8]), Err(StorageError::Damaged(_))));
        }
    }
}
