/// A W3C `traceparent`: the span under which a job's further spans go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("00-{trace_id:032x}-{span_id:016x}-{:02x}", u8::from(*sampled))]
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

/// Whether it is a W3C `tracestate`: up to 32 of `key=value`, with commas between them.
pub(crate) fn is_valid_state(state: &[u8]) -> bool {
    const MEMBERS: usize = 32;
    /// Four times what the standard asks to be passed on, and well under what servers take in a header.
    const BYTES: usize = 2048;
    let members = || state.split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty());
    let is_pair = |member: &[u8]| member.iter().all(|byte| matches!(byte, b' '..=b'~')) && member[1..].contains(&b'=');
    state.len() <= BYTES && (1..=MEMBERS).contains(&members().count()) && members().all(is_pair)
}
