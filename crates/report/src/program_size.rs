//! The size of what each arm built and ran.

use oneknob_format::sealed::Sealed;
use oneknob_format::text::quantity;

use super::commits::users;

/// For a study of one variant: both sizes, and the change.
pub fn line(sealed: &Sealed) -> Option<String> {
    let ([pair], false) = (&sealed.plan.pairs[..], sealed.program_bytes.is_empty()) else {
        return None;
    };
    let users = users(&sealed.plan);
    let bytes = |name: &String| {
        let arm = sealed.plan.arms.iter().position(|arm| arm.name == *name)?;
        let own = sealed
            .program_bytes
            .iter()
            .filter(|(id, _)| users.get(id).is_some_and(|it| it.contains(&arm)));
        own.map(|(_, bytes)| *bytes as f64).reduce(|sum, bytes| sum + bytes)
    };
    let (old, new) = (bytes(&pair.against)?, bytes(&pair.arm)?);
    let [from, to, by] = [old, new, (new - old).abs()].map(|bytes| quantity(bytes, "bytes"));
    let way = if new > old { "more" } else { "less" };
    Some(match new == old {
        true => format!("{from} on both sides"),
        false => format!("{}: {from}; {}: {to}, which is {by} {way}", pair.against, pair.arm),
    })
}
