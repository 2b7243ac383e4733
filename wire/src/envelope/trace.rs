//! Trace context, and its two usual notations.

/// A message's place in a distributed trace.
///
/// ```
/// # use fims_wire::envelope::Trace;
/// let trace = Trace::from_b3("463ac35c9f6413ad-a2fb4a1d1a96d312-1").unwrap();
/// assert_eq!(trace.to_traceparent(), "00-0000000000000000463ac35c9f6413ad-a2fb4a1d1a96d312-01");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The same throughout the trace.
    pub trace_id: u128,
    /// This step.
    pub span_id: u64,
    /// The step that caused it.
    pub parent_id: Option<u64>,
    /// Whether the trace is being recorded.
    pub sampled: bool,
}

const B3_HEADERS: [&str; 4] = ["X-B3-TraceId", "X-B3-SpanId", "X-B3-Sampled", "X-B3-ParentSpanId"];

impl Trace {
    /// The next step in the same trace.
    #[must_use]
    pub fn child(self, span_id: u64) -> Self {
        Self { span_id, parent_id: Some(self.span_id), ..self }
    }

    /// Reads a W3C `traceparent`. Its "parent id" is the span that sent it, and becomes `span_id`.
    pub fn from_traceparent(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-');
        let mut next = |digits| hex(parts.next()?, digits);
        let (version, trace_id, span_id, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        let is_valid = version != 0xff && (version > 0 || parts.next().is_none());
        Self::checked(trace_id, span_id, None, flags & 1 == 1).filter(|_| is_valid)
    }

    /// As a W3C `traceparent`, which has no place for `parent_id`.
    pub fn to_traceparent(&self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, u8::from(self.sampled))
    }

    /// Reads Zipkin's single `b3` header. Debug counts as sampled, and no decision as not.
    pub fn from_b3(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-');
        Self::from_b3_parts(std::array::from_fn(|_| parts.next()))
            .filter(|_| parts.next().is_none())
    }

    /// As Zipkin's single `b3` header.
    pub fn to_b3(&self) -> String {
        self.to_b3_headers().map(|(_, value)| value).collect::<Vec<_>>().join("-")
    }

    /// Reads Zipkin's `X-B3-…` headers, which `header` looks up by name.
    pub fn from_b3_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let trace = Self::from_b3_parts(B3_HEADERS.map(|name| header(name).map(str::trim)))?;
        Some(Self { sampled: trace.sampled || header("X-B3-Flags") == Some("1"), ..trace })
    }

    /// As the names and values of Zipkin's `X-B3-…` headers.
    pub fn to_b3_headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let digits = if self.trace_id >> 64 == 0 { 16 } else { 32 };
        let values = [
            format!("{:0digits$x}", self.trace_id),
            format!("{:016x}", self.span_id),
            u8::from(self.sampled).to_string(),
        ];
        let parent = self.parent_id.map(|id| format!("{id:016x}"));
        B3_HEADERS.into_iter().zip(values.into_iter().chain(parent))
    }

    fn from_b3_parts([trace_id, span_id, sampled, parent_id]: [Option<&str>; 4]) -> Option<Self> {
        let sampled = match sampled {
            Some("1" | "d" | "true") => true,
            Some("0" | "false") | None => false,
            Some(_) => return None,
        };
        let parent_id = parent_id.map_or(Some(0), |id| hex(id, 16))? as u64;
        let trace_id = hex(trace_id?, 32).or(hex(trace_id?, 16))?;
        Self::checked(trace_id, hex(span_id?, 16)?, Some(parent_id).filter(|&id| id != 0), sampled)
    }

    fn checked(
        trace_id: u128,
        span_id: u128,
        parent_id: Option<u64>,
        sampled: bool,
    ) -> Option<Self> {
        (trace_id != 0 && span_id != 0).then_some(Self {
            trace_id,
            span_id: span_id as u64,
            parent_id,
            sampled,
        })
    }
}

/// Both notations allow lower case only.
fn hex(text: &str, digits: usize) -> Option<u128> {
    let is_hex =
        text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    u128::from_str_radix(text, 16).ok().filter(|_| is_hex)
}
