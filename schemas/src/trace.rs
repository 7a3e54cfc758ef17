use std::fmt;

/// A W3C `traceparent`: the span under which a job's further spans go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub trace_id: u128,
    pub span_id: u64,
    pub sampled: bool,
}

impl TraceContext {
    /// An invalid value is `None`: the standard says to ignore it and start a new trace.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim().split('-');
        let mut hex = |digits: usize| {
            let valid = |field: &&str| field.len() == digits && field.bytes().all(|byte| byte.is_ascii_hexdigit());
            u128::from_str_radix(fields.next().filter(valid)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, u64::try_from(hex(16)?).ok()?, hex(2)?);
        let complete = version != 0 || fields.next().is_none();
        let valid = complete && version != 0xff && trace_id != 0 && span_id != 0;
        valid.then_some(Self { trace_id, span_id, sampled: flags & 1 == 1 })
    }
}

impl fmt::Display for TraceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, u8::from(self.sampled))
    }
}
