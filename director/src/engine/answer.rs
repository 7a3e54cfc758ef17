//! The channels on which the engine answers.

use centrifuge_cluster::LinkError;
use tokio::sync::oneshot;

pub type Answer<T> = oneshot::Sender<T>;
/// Answered once a batch is durable, or has been refused.
pub type Receipt = Answer<Result<(), LinkError>>;

/// A caller that has stopped waiting has taken the outcome as unknown.
pub fn answer<T>(to: Answer<T>, value: T) {
    drop(to.send(value));
}
