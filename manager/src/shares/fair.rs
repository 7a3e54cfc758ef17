//! Dividing one limit. Amounts are fractions of it.

/// What an idle Director keeps, so that its first job need not wait for the next round.
const IDLE: f64 = 0.01;
/// All that is kept that way together, so that a backlog gets most of the limit in a fleet of any size.
const IDLE_TOGETHER: f64 = 0.05;
/// A Director that is not held back gets this much more than it uses.
const HEADROOM: f64 = 1.1;
/// At the expense of others, a held Director's part at most doubles each round, plus this. One that was held for only
/// a moment would otherwise take a large part and leave it unused.
const STEP: f64 = 0.05;
/// An idle Director keeps a slot, which it will need if the Manager goes, when that costs less than one in this many.
const AMPLE_SLOTS: usize = 10;
/// Parts are multiples of this power of two, so that adding them up is exact.
const GRAIN: f64 = 1.0 / (1 << 20) as f64;

/// One Director's use of a limit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub used: f64,
    pub held_queues: u32,
    /// Whether new jobs may come its way.
    pub open: bool,
}

impl Usage {
    fn is_held(&self) -> bool {
        self.held_queues > 0
    }

    fn is_busy(&self) -> bool {
        self.is_held() || self.used > 0.0
    }
}

/// Max-min fair parts, weighted by held queues, that add up to 1 at most.
pub(super) fn fractions(usages: &[Usage]) -> Vec<f64> {
    let idle = IDLE.min(IDLE_TOGETHER / usages.len() as f64);
    let held: Vec<f64> = usages.iter().filter(|usage| usage.is_held()).map(|usage| usage.held_queues.into()).collect();
    // A Director that is not held does not say how many queues it serves; hashing gives each about as many.
    let typical = if held.is_empty() { 1.0 } else { held.iter().sum::<f64>() / held.len() as f64 };
    let claim = |usage: &Usage| {
        let used = if usage.used.is_nan() { 0.0 } else { usage.used.clamp(0.0, 1.0) };
        if usage.is_held() { (2.0 * used + STEP, usage.held_queues.into()) } else { (HEADROOM * used + idle, typical) }
    };
    let claims: Vec<(f64, f64)> = usages.iter().map(claim).collect();
    let mut parts = level(|level| claims.iter().map(|(want, weight)| want.min(level * weight)).collect());
    // What nobody asked for goes to those that are held, or else evens out those that may get jobs.
    let any_open = usages.iter().any(|usage| usage.open);
    let appetite = |usage: &Usage| match held.is_empty() {
        false => f64::from(usage.held_queues),
        true => f64::from(u8::from(usage.open || !any_open)),
    };
    parts = level(|level| parts.iter().zip(usages).map(|(part, usage)| part.max(level * appetite(usage))).collect());
    parts.into_iter().map(|part| (part / GRAIN + 1e-6).floor() * GRAIN).collect()
}

/// The parts at the highest level, from 0 to 1, at which they still fit.
fn level(parts_at: impl Fn(f64) -> Vec<f64>) -> Vec<f64> {
    let fits = |level| parts_at(level).iter().sum::<f64>() <= 1.0;
    let (mut low, mut high) = (if fits(1.0) { 1.0 } else { 0.0 }, 1.0);
    while high - low > high * 1e-13 && high > 1e-18 {
        let middle = f64::midpoint(low, high);
        if fits(middle) { low = middle } else { high = middle }
    }
    parts_at(low)
}

/// Whole slots that add up to `limit`. Every busy Director gets one; if there are too few, `turn` says whose go it is.
/// Ties go to whoever `holds` more already.
pub(super) fn slots(limit: u32, usages: &[Usage], holds: &[u32], turn: usize) -> Vec<u32> {
    let busy: Vec<usize> = (0..usages.len()).filter(|&index| usages[index].is_busy()).collect();
    let mut slots = vec![0; usages.len()];
    if busy.len() >= limit as usize {
        let from = turn.wrapping_mul(limit as usize) % busy.len().max(1);
        busy.iter().cycle().skip(from).take(limit as usize).for_each(|&index| slots[index] = 1);
        return slots;
    }
    let ideal: Vec<f64> = fractions(usages).iter().map(|part| part * f64::from(limit)).collect();
    let ample = limit as usize > AMPLE_SLOTS * (usages.len() - busy.len());
    let ample = ample && limit as usize >= usages.len();
    let least = |index: usize| u32::from(usages[index].is_busy() || (ample && usages[index].open));
    for (index, slots) in slots.iter_mut().enumerate() {
        *slots = (ideal[index] as u32).max(least(index));
    }
    let owed = |slots: &[u32], a: &usize, b: &usize| {
        let owed = |index: usize| ideal[index] - f64::from(slots[index]);
        owed(*a).total_cmp(&owed(*b)).then(holds[*a].cmp(&holds[*b]))
    };
    let mut total: u64 = slots.iter().copied().map(u64::from).sum();
    while total > limit.into() {
        let can_give = (0..slots.len()).filter(|&index| slots[index] > least(index));
        let Some(index) = can_give.min_by(|a, b| owed(&slots, a, b)) else { break };
        (slots[index], total) = (slots[index] - 1, total - 1);
    }
    while total < limit.into() {
        let Some(index) = (0..slots.len()).max_by(|a, b| owed(&slots, a, b)) else { break };
        (slots[index], total) = (slots[index] + 1, total + 1);
    }
    slots
}

/// Moves toward `target` without overshooting `limit`. A slot changes hands only once its holder has given it up and
/// its attempt has ended, so a Director gains only what nobody `holds`.
pub(super) fn hand_over(limit: u32, target: &[u32], holds: &[u32]) -> Vec<u32> {
    let mut free = holds.iter().fold(limit, |free, held| free.saturating_sub(*held));
    let step = |(&target, &holds): (&u32, &u32)| {
        let gain = target.saturating_sub(holds).min(free);
        free -= gain;
        target.min(holds) + gain
    };
    target.iter().zip(holds).map(step).collect()
}
