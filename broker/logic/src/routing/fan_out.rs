//! Staging one frame for its subscribers.

use fims_wire::{Dialect, Frame};

use super::groups::Picker;
use super::staging::{Span, Staging};
use super::target::Target;
use crate::bus::Context;
use crate::types::{Group, Transport};

/// Whom a frame matched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Match {
    Nobody,
    /// Only passive subscribers.
    NoResponder,
    /// Subscribers that a frame like it cannot simply follow it to, such as one in the other dialect.
    Singly,
    /// Subscribers that get every frame like it as it is.
    WithAlike,
}

/// For subscribers of which none is passive or in a group.
#[inline(always)]
pub fn stage<T>(
    staging: &mut Staging<T>,
    targets: &[Target<T>],
    frame: (&Frame<'_>, Dialect),
    span: Span,
) -> Match {
    let (mut is_routed, mut converted) = (false, None);
    staging.next_frame();
    for target in targets {
        is_routed |= add(staging, target, frame, span, &mut converted);
    }
    match (is_routed, converted) {
        (false, _) => Match::Nobody,
        (true, Some(_)) => Match::Singly,
        (true, None) => Match::WithAlike,
    }
}

/// For any subscribers, in [their order](Target::sort).
pub fn stage_by_kind<T: Transport>(
    (staging, picker): (&mut Staging<T>, &mut Picker<T>),
    context: &Context<T>,
    targets: &[Target<T>],
    frame: (&Frame<'_>, Dialect),
    span: Span,
) -> Match {
    let (mut is_routed, mut has_responder, mut converted) = (false, false, None);
    staging.next_frame();
    picker.picked.clear();
    for members in by_group(targets) {
        let target = match members {
            [only] => Some(only),
            // A member that gets it anyway, and cannot be told whose job it is, must be the one, or
            // two would act on it.
            _ => {
                (members.iter().find(|member| !member.knows_jobs && staging.has_frame_for(member)))
                    .or_else(|| picker.pick(members, &context.bus, context.now))
            }
        };
        picker.picked.push(target.map(|target| target.index));
        if let Some(target) = target.filter(|one| add(staging, one, frame, span, &mut converted)) {
            (is_routed, has_responder) = (true, has_responder || !target.is_passive);
        }
    }
    let has_groups = targets.last().is_some_and(|last| last.group.is_some());
    match (is_routed, has_responder) {
        (false, _) => Match::Nobody,
        (true, false) => Match::NoResponder,
        (true, true) if has_groups || converted.is_some() => Match::Singly,
        (true, true) => Match::WithAlike,
    }
}

/// After [`stage_by_kind`]: by peer index, the groups of those that get the frame, and must be told
/// that it is another member's job.
pub fn other_members_groups<'a, T>(
    (staging, picker): (&'a Staging<T>, &'a Picker<T>),
    targets: &'a [Target<T>],
) -> impl Iterator<Item = (usize, Group)> {
    let passed_over = by_group(targets).zip(&picker.picked).flat_map(|(members, &picked)| {
        members.iter().filter(move |member| member.knows_jobs && Some(member.index) != picked)
    });
    let told = passed_over.filter(|member| staging.has_frame_for(member));
    told.filter_map(|member| Some((member.index, member.group.clone()?)))
}

/// Each group's members together, and each other subscriber by itself.
fn by_group<T>(targets: &[Target<T>]) -> impl Iterator<Item = &[Target<T>]> {
    targets.chunk_by(|a, b| a.group.is_some() && a.group == b.group)
}

#[inline(always)]
fn add<T>(
    staging: &mut Staging<T>,
    target: &Target<T>,
    (frame, dialect): (&Frame<'_>, Dialect),
    span: Span,
    converted: &mut Option<Span>,
) -> bool {
    let span = match target.dialect == dialect {
        true => span,
        // A copy, or the usual case too would have to keep the frame in memory.
        false => *converted
            .get_or_insert_with(|| staging.convert(&Frame { ..*frame }, target.dialect, span)),
    };
    staging.add(target, span)
}
