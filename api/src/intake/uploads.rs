//! Receives requests' bodies into a bounded memory, so that no client keeps another out of it.
//!
//! An upload holds only what has arrived, and may take more only while all of its rest would fit, with half of its size
//! to spare. So uploads never wait for each other in a circle, and large ones always leave room for smaller ones. While
//! any upload waits, those that hold memory and have stalled are ended.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use centrifuge_schemas::limits::INTAKE_BYTES;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::problem::Problem;

/// The bodies of all requests under way.
const MEMORY: usize = 4 * INTAKE_BYTES;
/// A body without a length is taken for this small until it is larger, and then for as large as one can be.
const SMALL_BYTES: usize = 64 << 10;
/// How long a client may take over its body; and, apart from that, how long an upload waits for memory.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// An upload has stalled when it has grown by neither an eighth nor `PROGRESS_BYTES` in this time. One that trickles has
/// stalled too.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
const PROGRESS_BYTES: usize = 512 << 10;
/// Each leaves a buffer of the listener's unread.
const MAX_WAITING: usize = 256;
const MEMORY_POLL: Duration = Duration::from_millis(20);
const STALL_POLL: Duration = Duration::from_millis(250);

pub struct Uploads {
    used: Mutex<Used>,
    waiting_slots: Semaphore,
}

#[derive(Default)]
struct Used {
    bytes: usize,
    holders: usize,
}

/// One upload's part of the memory, until it is dropped.
pub struct Reservation<'a> {
    uploads: &'a Uploads,
    bytes: usize,
}

impl Default for Uploads {
    fn default() -> Self {
        Self { used: Mutex::default(), waiting_slots: Semaphore::new(MAX_WAITING) }
    }
}

impl Uploads {
    pub async fn receive(&self, body: Body) -> Result<(Vec<u8>, Reservation<'_>), Problem> {
        let announced = body.size_hint().exact().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        if announced.is_some_and(|size| size > INTAKE_BYTES) {
            return Err(too_large());
        }
        let (mut chunks, mut bytes, mut reserved) =
            (body.into_data_stream(), Vec::new(), Reservation { uploads: self, bytes: 0 });
        let (began, mut waited) = (Instant::now(), Duration::ZERO);
        // The time that the client has taken, and the size, when it last made progress.
        let mut progress = (Duration::ZERO, 0);
        loop {
            let next = timeout(STALL_POLL, chunks.next()).await;
            let taken = began.elapsed().saturating_sub(waited);
            if let Ok(next) = next {
                let Some(chunk) = next else { return Ok((bytes, reserved)) };
                let chunk = chunk.map_err(Problem::bad_request)?;
                let arrived = bytes.len() + chunk.len();
                if arrived > INTAKE_BYTES {
                    return Err(too_large());
                }
                let size = announced.unwrap_or(if arrived <= SMALL_BYTES { SMALL_BYTES } else { INTAKE_BYTES });
                waited += reserved.grow(chunk.len(), size, UPLOAD_TIMEOUT.saturating_sub(waited)).await?;
                bytes.extend_from_slice(&chunk);
                if arrived > progress.1 + (progress.1 / 8).min(PROGRESS_BYTES) || announced == Some(arrived) {
                    progress = (taken, arrived);
                }
            }
            let slow = |detail| Err(Problem::new(StatusCode::REQUEST_TIMEOUT, detail));
            if taken > UPLOAD_TIMEOUT {
                return slow("the request's body did not arrive within a minute");
            } else if taken > progress.0 + STALL_TIMEOUT && reserved.is_in_the_way() {
                return slow("the request's body stalled while others needed its memory; no job was taken");
            }
        }
    }
}

impl Reservation<'_> {
    /// Takes `more` for a body of `size`, and returns how long it had to wait.
    async fn grow(&mut self, more: usize, size: usize, longest_wait: Duration) -> Result<Duration, Problem> {
        if more == 0 || self.try_grow(more, size) {
            return Ok(Duration::ZERO);
        }
        let busy = || Problem::unavailable("too many large requests at once; try again");
        let (_slot, began) = (self.uploads.waiting_slots.try_acquire().map_err(|_| busy())?, Instant::now());
        while !self.try_grow(more, size) {
            if began.elapsed() > longest_wait {
                return Err(busy());
            }
            sleep(MEMORY_POLL).await;
        }
        Ok(began.elapsed())
    }

    fn try_grow(&mut self, more: usize, size: usize) -> bool {
        let mut used = self.uploads.used.lock();
        let fits = used.bytes + size.saturating_sub(self.bytes).max(more) + size / 2 <= MEMORY;
        if fits {
            used.holders += usize::from(self.bytes == 0);
            used.bytes += more;
            self.bytes += more;
        }
        fits
    }

    /// One that holds far less than the others would free nothing, and is left alone.
    fn is_in_the_way(&self) -> bool {
        let used = self.uploads.used.lock();
        self.uploads.waiting_slots.available_permits() < MAX_WAITING && 4 * self.bytes * used.holders > used.bytes
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut used = self.uploads.used.lock();
        used.holders -= usize::from(self.bytes > 0);
        used.bytes -= self.bytes;
    }
}

fn too_large() -> Problem {
    let detail = format!("a request may have {INTAKE_BYTES} bytes (32 MiB); split the jobs among several");
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::future::join_all;
    use futures_util::stream;

    use super::*;

    const MIB: usize = 1 << 20;

    /// Sends each chunk, given by its size, after its pause. Returns the status, and when it came.
    async fn upload(uploads: &Uploads, chunks: Vec<(u64, usize)>) -> (u16, Duration) {
        let send = async |(millis, size): (u64, usize)| {
            sleep(Duration::from_millis(millis)).await;
            Ok::<_, Infallible>(vec![0_u8; size])
        };
        let began = Instant::now();
        let received = uploads.receive(Body::from_stream(stream::iter(chunks).then(send))).await;
        (received.map_or_else(|problem| problem.status, |_| 202), began.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn uploads_that_stall_or_trickle_shut_out_no_other() {
        for rest in [vec![(100_000, 1)], vec![(100, 100); 1000]] {
            let uploads = Uploads::default();
            let hogs = join_all((0..6).map(|_| upload(&uploads, [&[(0, 31 * MIB)], &rest[..]].concat())));
            let (hogs, small, slow, large) = tokio::join!(
                hogs,
                upload(&uploads, vec![(500, 200)]),
                upload(&uploads, vec![(0, 100), (20_000, 100)]),
                upload(&uploads, vec![(500, 30 * MIB)]),
            );
            assert_eq!((small, slow.0, large.0), ((202, Duration::from_millis(500)), 202, 202));
            assert!(large.1 < 3 * STALL_TIMEOUT && hogs.iter().all(|(status, _)| *status == 408), "{large:?} {hogs:?}");
            assert_eq!(uploads.used.lock().bytes, 0);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn large_uploads_that_do_not_fit_together_all_arrive() {
        for (clients, millis) in [(8, 200), (6, 1_000)] {
            let uploads = Uploads::default();
            let ends = join_all((0..clients).map(|_| upload(&uploads, vec![(millis, MIB); 30]))).await;
            assert!(ends.iter().all(|(status, _)| *status == 202), "{ends:?}");
        }
    }
}
