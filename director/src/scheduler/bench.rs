//! Queues that may not have a slot which is free, because it is kept for others. Unlike at a gate, nobody has to wait
//! behind them: the end of an attempt gives the first of them another turn, and so does each sweep.

use std::collections::VecDeque;

use super::{Scheduler, Turn};

#[derive(Clone, Copy, Debug)]
pub enum Bench {
    Crowded,
    Suspects,
    Large,
}

impl Scheduler {
    fn seats(&mut self, bench: Bench, target: usize) -> &mut VecDeque<usize> {
        match bench {
            Bench::Crowded | Bench::Suspects => &mut self.targets[target].benches[bench as usize],
            Bench::Large => &mut self.large,
        }
    }

    pub(super) fn bench(&mut self, bench: Bench, id: usize) {
        let queue = &mut self.queues[id];
        if !std::mem::replace(&mut queue.lines.benched[bench as usize], true) {
            let target = queue.target;
            self.seats(bench, target).push_back(id);
        }
    }

    pub(super) fn empty_benches(&mut self) {
        let limited = self.targets.iter().filter(|(_, target)| target.benches.iter().any(|bench| !bench.is_empty()));
        for target in limited.map(|(id, _)| id).collect::<Vec<_>>() {
            self.call_up(Bench::Crowded, target, true);
            self.call_up(Bench::Suspects, target, true);
        }
        self.call_up(Bench::Large, 0, true);
    }

    /// Wakes the first queue, or all of them.
    pub(super) fn call_up(&mut self, bench: Bench, target: usize, all: bool) {
        while let Some(id) = self.seats(bench, target).pop_front() {
            self.queues[id].lines.benched[bench as usize] = false;
            if all {
                self.wake(Turn::Queue(id));
                continue;
            }
            // Before the queues whose attempts have just ended, or they would take their slots back.
            if self.make_ready(Turn::Queue(id)) {
                self.groups.push_first(Turn::Queue(id));
            }
            return;
        }
    }
}
