/// What is wrong with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

pub fn require(condition: bool, otherwise: &'static str) -> Result<(), Invalid> {
    condition.then_some(()).ok_or(Invalid(otherwise))
}
