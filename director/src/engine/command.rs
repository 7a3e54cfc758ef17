//! What the engine can be asked to do. Each command carries the channel for its answer.

use std::ops::ControlFlow;

use centrifuge_cluster::LinkError;
use centrifuge_cluster::registry::Controls;
use centrifuge_schemas::control::{Action, Demand, DestinationInfo, Listing, QueueInfo, Report, Shares};
use centrifuge_schemas::{Selector, Submission};
use tokio::sync::oneshot;

use crate::scheduler::{DestinationSurvey, QueueSurvey, Survey};

pub type Answer<T> = oneshot::Sender<T>;
/// Answered once a batch is durable, or has been refused.
pub type Receipt = Answer<Result<(), LinkError>>;
/// A listing is made a slice at a time: the answer is the listing, or the survey to send again.
pub type Progress<Item, S> = ControlFlow<Listing<Item>, Survey<S>>;

pub enum Command {
    Submit(Vec<Submission>, Receipt),
    SetControls(Controls, Answer<()>),
    Report(Answer<Report>),
    Demand(Answer<Demand>),
    ListQueues(Survey<QueueSurvey>, Answer<Progress<QueueInfo, QueueSurvey>>),
    ListDestinations(Survey<DestinationSurvey>, Answer<Progress<DestinationInfo, DestinationSurvey>>),
    Retry(Selector, Answer<usize>),
    Cancel(Selector, Answer<usize>),
    /// Whether jobs that were given up have yet to reach the journal.
    HasLeaving(Answer<bool>),
    Applied(Action, Answer<u64>),
    ProposeShares(Shares, Answer<()>),
    ConfirmShares(u64, Answer<bool>),
}

/// A caller that has stopped waiting has taken the outcome as unknown.
pub fn answer<T>(to: Answer<T>, value: T) {
    drop(to.send(value));
}
