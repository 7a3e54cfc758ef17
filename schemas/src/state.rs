use std::ops::AddAssign;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Timestamp;

/// Declares an enum whose values have a number when stored and a name when shown. Neither may ever change.
macro_rules! stored_enum {
    ($(#[$meta:meta])* $name:ident, $what:literal { $($variant:ident = $code:literal $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, Display)]
        #[display(rename_all = "kebab-case")]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn code(self) -> u8 {
                match self { $(Self::$variant => $code,)* }
            }

            pub const fn from_code(code: u8) -> Option<Self> {
                match code { $($code => Some(Self::$variant),)* _ => None }
            }

            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }
        }


        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let wanted = text.trim().to_ascii_lowercase().replace('_', "-");
                let found = Self::ALL.iter().copied().find(|value| value.as_str() == wanted);
                found.ok_or_else(|| format!("{text:?} is not a {}; use one of {}", $what, [$($text),*].join(", ")))
            }
        }
    };
}

stored_enum! {
    State, "state" {
        AwaitingScheduling = 1 "awaiting-scheduling",
        Executing = 2 "executing",
        AwaitingRetry = 3 "awaiting-retry",
        Succeeded = 4 "succeeded",
        Archiving = 5 "archiving",
        Discarded = 6 "discarded",
        Archived = 7 "archived",
        Moved = 8 "moved",
    }
}

stored_enum! {
    /// Why a job was given up.
    Reason, "reason" {
        Refused = 1 "refused",
        Blocked = 2 "blocked",
        Expired = 3 "expired",
        Exhausted = 4 "exhausted",
        Overflow = 5 "overflow",
        Cancelled = 6 "cancelled",
        Unmatched = 7 "unmatched",
        Disabled = 8 "disabled",
    }
}

impl State {
    /// Whether the JobDB that has the job in this state still owes something for it.
    pub const fn is_live(self) -> bool {
        matches!(self, Self::AwaitingScheduling | Self::Executing | Self::AwaitingRetry | Self::Archiving)
    }

    /// Whether the job has its outcome. One that has moved gets it in another JobDB.
    pub const fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Discarded | Self::Archived)
    }
}

impl Reason {
    /// The state of a job that the archive has for this reason.
    pub const fn final_state(self) -> State {
        match self {
            Self::Refused | Self::Blocked => State::Discarded,
            Self::Expired | Self::Exhausted | Self::Overflow | Self::Cancelled | Self::Unmatched | Self::Disabled => {
                State::Archived
            }
        }
    }
}

/// One step in a job's history. The last one holds all that is needed to go on with the job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Transition {
    pub state: State,
    pub at: Timestamp,
    /// Attempts begun so far, this one included.
    pub attempt: u32,
    /// The reply's status, on the transition that ends an attempt.
    pub status: Option<u16>,
    pub error: Option<String>,
    /// The start of the attempt's reply.
    pub excerpt: Option<String>,
    /// Set on `archiving`, `discarded` and `archived`.
    pub reason: Option<Reason>,
    /// When the next attempt is due.
    pub retry_at: Option<Timestamp>,
    /// The endpoint's `Retry-After`: no attempt is brought forward past it.
    pub not_before: Option<Timestamp>,
    /// This attempt or an earlier one has a span, whether or not the job was sampled.
    pub traced: bool,
}

impl Transition {
    pub const fn new(state: State, at: Timestamp, attempt: u32) -> Self {
        Self {
            state,
            at,
            attempt,
            status: None,
            error: None,
            excerpt: None,
            reason: None,
            retry_at: None,
            not_before: None,
            traced: false,
        }
    }

    pub fn ends_attempt(&self) -> bool {
        self.status.is_some() || self.error.is_some()
    }

    /// About the bytes that it takes in a JobDB.
    pub fn size(&self) -> u64 {
        const FIXED: usize = 80;
        (FIXED + self.error.as_ref().map_or(0, String::len) + self.excerpt.as_ref().map_or(0, String::len)) as u64
    }
}

/// Jobs by how they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub accepted: u64,
    pub succeeded: u64,
    /// A part of `succeeded`.
    pub succeeded_after_retry: u64,
    pub discarded: u64,
    pub archived: u64,
    pub pending: u64,
}

impl Tally {
    /// Counts a job as accepted and, by its last transition, as finished or pending. A moved job counts elsewhere.
    pub fn count(&mut self, state: State, attempt: u32) {
        if state != State::Moved {
            self.accepted += 1;
            self.pending += 1;
            self.advance(state, attempt);
        }
    }

    /// Follows a pending job into `state`.
    pub fn advance(&mut self, state: State, attempt: u32) {
        match state {
            State::Succeeded => {
                self.succeeded += 1;
                self.succeeded_after_retry += u64::from(attempt > 1);
            }
            State::Discarded => self.discarded += 1,
            State::Archived => self.archived += 1,
            _ => return,
        }
        self.pending = self.pending.saturating_sub(1);
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.succeeded += other.succeeded;
        self.succeeded_after_retry += other.succeeded_after_retry;
        self.discarded += other.discarded;
        self.archived += other.archived;
        self.pending += other.pending;
    }
}
