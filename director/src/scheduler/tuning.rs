//! Every number that the scheduler goes by. `docs/pacing.md` names the test that fails without each mechanism.

use std::time::Duration;

/// The numbers that depend on the machine and the config.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    /// Of the pool.
    pub slots: usize,
    pub bytes: u64,
    /// Attempts in the admission window.
    pub window: usize,
    /// Waiting jobs, beyond which some go to the archive.
    pub jobs: usize,
}

/// Rates are in attempts a second. A number without a source was found in the simulation, in `tests/`.
pub struct Tuning;

impl Tuning {
    // Backoff: exponential, with jitter.

    /// A wait is up to this many times its nominal length, so that jobs that failed together do not return together.
    pub const BACKOFF_SPREAD: f64 = 1.25;

    // Token buckets.

    /// The burst, in seconds of the rate. It makes up for timers, which fire late, and on a busy machine very late.
    pub const BURST_SECONDS: f64 = 0.02;
    /// The part of a configured limit that is used. With the burst, no second then holds more than the limit.
    pub const LIMIT_USED: f64 = 1.0 - Self::BURST_SECONDS;

    // Concurrency.

    /// Few enough for any endpoint. Slow replies alone never reduce a queue below it.
    pub const CONCURRENCY_INITIAL: f32 = 8.0;
    /// The fewest replies that make a sample.
    pub const CONCURRENCY_SAMPLE: u32 = 4;
    /// Growth for each good sample: doubling at first, as in TCP's slow start, and gentle near a limit that was too high.
    pub const CONCURRENCY_GROWTH_MAX: f32 = 1.0;
    pub const CONCURRENCY_GROWTH_AFTER_CUT: f32 = 0.01;
    pub const CONCURRENCY_ACCELERATION: f32 = 1.5;
    /// Cuts, as a factor and a floor. Quick failures cost the endpoint little, and two show at once when it recovers.
    pub const CUT_ON_TIMEOUT: (f32, f32) = (0.5, 1.0);
    pub const CUT_ON_FAILURES: (f32, f32) = (0.75, 2.0);
    pub const CUT_ON_QUEUEING: (f32, f32) = (0.9, Self::CONCURRENCY_INITIAL);
    /// Latency up to this multiple of the best, plus these seconds of noise, allows growth. Twice that is queueing.
    pub const LATENCY_TOLERANCE: (f32, f32) = (1.5, 0.005);

    // An endpoint's usual share of successes.

    /// Below this share an endpoint is down: sending it more would mostly add failures.
    pub const DOWN_BELOW: f32 = 0.35;
    /// Failures within this many standard deviations of the usual, plus one, are chance.
    pub const CHANCE_DEVIATIONS: f32 = 2.0;
    /// A sample's weight in the average. Under load it is small, or failures that creep up would become usual.
    pub const BASELINE_WEIGHT: f32 = 0.4;
    pub const BASELINE_WEIGHT_UNDER_LOAD: f32 = 0.01;
    /// A sample of this many replies has half of that weight.
    pub const BASELINE_HALF_WEIGHT_REPLIES: f32 = 16.0;

    // The learned rate.

    /// Only `Retry-After` stops a queue altogether.
    pub const LEARNED_RATE_MIN: f64 = 1.0;
    /// Where the search starts for a queue that was too quiet to have shown a rate.
    pub const LEARNED_RATE_INITIAL: f64 = 10.0;
    /// A rate that no endpoint objected to on the way up is no limit.
    pub const LEARNED_RATE_MAX: f64 = 100_000.0;
    /// A refusal takes this part off the rate; more if it ends a search, which overshoots.
    pub const REFUSAL_CUT: f64 = 0.05;
    pub const REFUSAL_CUT_IN_SEARCH: f64 = 0.25;
    /// This many successes undo one cut, so about one attempt in as many is refused.
    pub const SUCCESSES_PER_REFUSAL: f64 = 50.0;
    /// Where each refusal stops the queue for a while, the limit is approached only once in this many such stops.
    pub const STOPS_PER_REFUSAL: f64 = 15.0;
    /// Feedback comes a round trip late. Beyond this many open attempts, smaller steps keep the rate from swinging.
    pub const UNDAMPED_ATTEMPTS: f64 = 10.0;
    /// The search begins again after this many cuts are regained, or this many round trips bring only refusals.
    pub const SEARCH_AFTER_REGAINED: f64 = 10.0;
    pub const SEARCH_AFTER_REFUSED_ROUNDS: u32 = 4;

    // The retry budget.

    /// Retries that are always allowed for each first attempt. This is all that an outage adds to the traffic.
    pub const RETRY_RATIO: f64 = 0.12;
    /// Always allowed, so that a recovery is noticed without new jobs.
    pub const PROBE_RATE: f64 = 10.0;
    /// Failed retries that may go out at `RESERVE_RATE`, so that a brief fault costs no more than its backoff.
    pub const RETRY_RESERVE: u32 = 300;
    pub const RESERVE_RATE: f64 = 100.0;
    /// Well above `LEARNED_RATE_MIN`. The 429s of a queue this busy are left to its learned rate, and cost the other
    /// sources no retries. Thousands of quiet queues are each too slow for theirs to matter.
    pub const BUSY_RATE: f64 = 3.0;
    /// However many destinations fail, they share what this many would get, or their retries would cost the healthy
    /// ones the Director's time. Each keeps `PROBE_RATE_MIN`.
    pub const FAILING_DESTINATIONS: f64 = 2.0;
    pub const PROBE_RATE_MIN: f64 = 0.5;
    /// A destination counts among those for this long after a failed retry: several probes at the lowest rate.
    pub const FAILING_FOR: Duration = Duration::from_secs(15);
    /// A sample has a least length, so that the rate grows with time and not with each success.
    pub const RETRY_SAMPLE: (Duration, u32) = (Duration::from_millis(125), 6);
    /// The most that one sample adds: from 100 to 5,000 a second in four seconds.
    pub const RETRY_GROWTH_MAX: f64 = 0.15;
    /// Near a rate that was too high, growth is this, and e times as much with each second that goes well.
    pub const RETRY_GROWTH_AFTER_CUT: f64 = 0.005;
    /// Growth builds on no more than this multiple of the rate that was in fact used. The rest is not proven.
    pub const RETRY_UNUSED_MAX: f64 = 1.1;
    /// What is left of the rate when more retries fail than usual: at most, less for each share missing, and at least.
    /// A cut in proportion, as in DCTCP, keeps a weak endpoint busy. One that is down gets a deep cut at once.
    pub const RETRY_CUT_WORSE: (f64, f64, f64) = (0.95, 2.0, 0.4);
    pub const RETRY_CUT_DOWN: f64 = 0.3;
    /// Failures in a row that move a queue to the failing queues' budget. One alone may be bad luck.
    pub const FAILING_AFTER: u32 = 2;

    // Retries that crowd out first attempts.

    /// A first attempt is late if it waits this long for a core. A job passes some twenty such waits on its way.
    pub const LATE_AFTER: Duration = Duration::from_millis(1);
    /// The Director is crowded if over one in this many is late, in a sample that has so many retries.
    pub const CROWDED_ONE_IN: usize = 4;
    pub const CROWDING_SAMPLE: Duration = Duration::from_millis(25);
    pub const CROWDING_RETRIES_MIN: usize = 50;
    /// What is left of the retries' rate then.
    pub const RETRY_CUT_CROWDED: f64 = 0.8;

    // Recovery.

    /// Jobs that always fail, among others that never do, look like one recovery after another; hence the long gaps.
    pub const QUEUE_RECOVERY: RecoveryThresholds =
        RecoveryThresholds { fall: 3, rise: 1, min_gap: Duration::from_secs(2), max_gap: Duration::from_secs(512) };
    /// So does a failing source beside healthy ones. Chance alone seldom brings runs of this length.
    pub const DESTINATION_RECOVERY: RecoveryThresholds =
        RecoveryThresholds { fall: 30, rise: 20, min_gap: Duration::from_secs(60), max_gap: Duration::from_secs(512) };

    // The admission window.

    /// How long an attempt stays in the window: well above a nearby endpoint's reply.
    pub const WINDOW_SPAN: Duration = Duration::from_millis(25);
    /// While all replies come from endpoints that outlast `WINDOW_SPAN` anyway, it would only cap their rate.
    pub const WINDOW_SPAN_SLOW_ENDPOINTS: Duration = Duration::from_millis(10);
    /// What a shorter span does shows a round trip later, so it shrinks by a factor of e in this many.
    pub const WINDOW_DECAY_ROUND_TRIPS: f64 = 2.0;
    /// A shorter round trip is below what the clock and the engine's batches resolve.
    pub const ROUND_TRIP_MIN: Duration = Duration::from_micros(100);
    /// The fewest replies in which to look for one that has not queued.
    pub const DELAY_SAMPLE: u32 = 16;
    /// The longest pause of the process that is not taken for queueing. A real bottleneck goes unnoticed for twice this.
    pub const PAUSE_MAX: Duration = Duration::from_millis(50);
    /// A destination's lowest latency is remembered for once to twice this long, as it may have become slower for good.
    pub const MIN_LATENCY_SECONDS: i64 = 30;

    // Hanging queues, and parts of the pool in sixteenths.

    /// An attempt that is open for this long makes its queue a hanging one.
    pub const OVERDUE_AFTER: Duration = Duration::from_secs(1);
    pub const POOL_WHOLE: usize = 16;
    /// Hanging queues together get half, and so does any one queue.
    pub const POOL_HANGING: usize = 8;
    pub const POOL_QUEUE: usize = 8;
    /// The rest is reserved for the small jobs of healthy queues that have no attempt open.
    pub const POOL_UNRESERVED: usize = 12;
    /// Beyond this, a group's queues get one attempt each. It is below `POOL_UNRESERVED`, so other groups' get more.
    pub const GROUP_UNRESERVED: usize = 10;
    /// The quarter above `GROUP_UNRESERVED` does for a group's healthy queues what the pool's reserve does for all.
    pub const GROUP_MAX: usize = 14;
    /// A group's slots beyond this do not count towards `POOL_UNRESERVED`, which one group so cannot reach.
    pub const GROUP_COUNTED: usize = 11;
    /// Below `POOL_HANGING`, as these attempts count there if they hang.
    pub const GROUP_UNTRIED: usize = 6;
    /// Larger jobs may not take the last of the pool's bytes: a few of them that hang would stop everyone.
    pub const LARGE_JOB_BYTES: u32 = 16 << 10;
    /// These leave room under `POOL_UNRESERVED` for another source's, or another group's, job of the largest size.
    pub const SOURCE_LARGE: usize = 4;
    pub const GROUP_LARGE: usize = 9;
    /// Of `max_concurrency`, one slot in this many is for sources with no attempt open, so that none can take them all.
    pub const RESERVED_SLOT_IN: u32 = 16;
    /// While other sources are well, hanging ones get one slot in this many.
    pub const HANGING_SLOT_IN: u32 = 2;

    // Overflow.

    /// Held queues keep one part in this many of the room. If the rest does not fit, the Director is the bottleneck.
    pub const HELD_KEEP_ONE_IN: u64 = 2;
    /// One part in this many is freed beyond need, as the search is slow.
    pub const SHED_EXTRA_ONE_IN: u64 = 200;
    /// A queue that keeps a job waiting this long for a slot is held by its endpoint, however well that answers.
    pub const HELD_AFTER: Duration = Duration::from_secs(5);
    /// A queue is long with one part in this many of the bytes that may wait.
    pub const LONG_ONE_IN: u64 = 8;
    /// A cycle empties a queue until the drainer has brought its jobs back.
    pub const STAYS_LONG: Duration = Duration::from_secs(10);

    // Payloads.

    /// A queue this short gets through a new job soon, so the job's payload is worth keeping.
    pub const SHORT_QUEUE: usize = 256;
    /// How far ahead payloads are fetched. At 20,000 jobs a second, half of the jobs last 100 ms, which covers a slow read.
    pub const PREFETCH_SECONDS: f64 = 0.5;
    pub const PREFETCH_JOBS: usize = 4096;

    // Bounds on the scheduler's own time and memory.

    /// A millisecond or two. When many queues wake only to wait again, replies are taken up in between.
    pub const TURNS_PER_POLL: usize = 4096;
    /// Queues that a line lets through in one turn, or retries would starve among many queues' first attempts.
    pub const LINE_BATCH: u32 = 16;
    /// Queues that a listing looks at in one go: a fraction of a millisecond.
    pub const SURVEY_SLICE: usize = 512;
    /// And the lines of order keys that it looks at in a queue.
    pub const SURVEY_LINES: usize = 64;
    /// Every queue is swept once in this many steps, so a job expires at most half a second late.
    pub const SWEEP_STEPS: usize = 20;
    pub const SWEEP_STEP: Duration = Duration::from_millis(25);
    /// Up to this many queues are swept in one go, at this interval, which lets a quiet Director sleep.
    pub const SWEEP_AT_ONCE: (usize, Duration) = (2048, Duration::from_millis(250));
    /// Searches for jobs to shed or to expire rest this long for each item seen, to stay a small part of the time.
    pub const SHED_PAUSE_PER_QUEUE: Duration = Duration::from_micros(1);
    pub const EXPIRY_PAUSE_PER_JOB: Duration = Duration::from_micros(2);
    /// How long an empty queue is remembered: briefly, unless it has something to teach or show.
    pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
    pub const IDLE_TIMEOUT_UNHEALTHY: Duration = Duration::from_secs(900);
    /// Beyond this many queues, of under 1 KiB each, empty ones are forgotten as soon as their limits allow.
    pub const IDLE_QUEUES_MAX: usize = 200_000;
    /// No attempt or commit outlasts this many cycles.
    pub const FORGOTTEN_GENERATIONS: usize = 1024;
    /// A proposal of shares that is this many rounds old will never be confirmed.
    pub const PROPOSALS_MAX: usize = 16;
    /// Comparing a queue with this many pauses is quicker than looking up all that could cover it.
    pub const FEW_PAUSES: usize = 16;

    // What is reported.

    /// A limit that held a queue this recently is in demand, though nobody waits at the instant the Manager asks.
    pub const DEMAND_MEMORY: Duration = Duration::from_millis(500);
    /// A destination's failure ratio is over about this many attempts.
    pub const FAILURE_RATIO_ATTEMPTS: u64 = 50;

    // Batches.

    /// So many kinds of request can take turns in a queue without its batches getting smaller and smaller.
    pub const BATCH_CANDIDATES_PER_JOB: usize = 16;
    /// A half looks for its jobs past so many batches' worth of others.
    pub const BATCHES_PASSED: usize = 2;
    /// Where one request in twenty fails by chance, three failures in a row are one in eight thousand.
    pub const BATCH_HALVED_AFTER: u32 = 3;
}

pub struct RecoveryThresholds {
    /// Failures in a row that are an outage, and successes in a row that end it.
    pub fall: u32,
    pub rise: u32,
    /// The time that must pass between two recoveries doubles from the first of these to the second.
    pub min_gap: Duration,
    pub max_gap: Duration,
}
