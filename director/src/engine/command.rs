//! What the engine can be asked to do. Each command carries the channel for its answer.

use std::ops::ControlFlow;

use centrifuge_cluster::registry::Controls;
use centrifuge_schemas::control::{Action, Demand, DestinationInfo, EarlierJob, Listing, QueueInfo, Report, Shares};
use centrifuge_schemas::order::{Rank, Watermarks};
use centrifuge_schemas::{QueueKey, Selector, Submission};

use super::answer::{Answer, Receipt};
use super::flush::Flush;
use crate::scheduler::{DestinationSurvey, QueueSurvey, Survey};

/// A listing is made a slice at a time: the answer is the listing, or the survey to send again.
pub type Progress<Item, S> = ControlFlow<Listing<Item>, Survey<S>>;

pub enum Command {
    Submit(Vec<Submission>, Receipt),
    SetControls(Controls, Answer<()>),
    /// The answer comes once the pairs that this process knows are in force.
    TakePairs(Answer<()>),
    /// With a JobDB's name.
    Cycle(String, Answer<()>),
    Report(Answer<Report>),
    Demand(Answer<Demand>),
    ListQueues(Survey<QueueSurvey>, Answer<Progress<QueueInfo, QueueSurvey>>),
    ListDestinations(Survey<DestinationSurvey>, Answer<Progress<DestinationInfo, DestinationSurvey>>),
    Retry(Selector, Answer<usize>),
    Cancel(Selector, Answer<usize>),
    /// Whether jobs that were given up have yet to reach the journal.
    HasLeaving(Answer<bool>),
    /// The answer is what is left of it, to send again.
    Flush(Flush, Answer<Option<Flush>>),
    Applied(Action, Answer<u64>),
    EarlierJob(QueueKey, Rank, Answer<EarlierJob>),
    KeepWatermarks(Watermarks, Receipt),
    ProposeShares(Shares, Answer<()>),
    ConfirmShares(u64, Answer<bool>),
}
