//! Figures that add up.

use std::ops::AddAssign;

use indexmap::IndexMap;

pub fn add_all<K: Eq + std::hash::Hash, V: AddAssign + Default>(
    sums: &mut IndexMap<K, V>,
    more: impl IntoIterator<Item = (K, V)>,
) {
    for (key, value) in more {
        *sums.entry(key).or_default() += value;
    }
}

/// A struct of figures, which a database can hold as one column each. [`summed!`] makes one.
///
/// The figures are whole numbers in `f64`. So a sum is exact in any order up to 2^53, and never overflows.
pub trait Summed: Copy + Default {
    /// A figure of an inner struct is named after both fields, as in `bill_output`.
    fn add_names(prefix: &str, names: &mut Vec<String>);

    fn visit(&mut self, visit: &mut impl FnMut(&mut f64));

    fn names() -> Vec<String> {
        let mut names = Vec::new();
        Self::add_names("", &mut names);
        names
    }

    #[must_use]
    fn negated(mut self) -> Self {
        self.visit(&mut |figure| *figure = 0.0 - *figure);
        self
    }

    fn is_zero(mut self) -> bool {
        let mut is_zero = true;
        self.visit(&mut |figure| is_zero &= *figure == 0.0);
        is_zero
    }
}

impl Summed for f64 {
    fn add_names(prefix: &str, names: &mut Vec<String>) {
        names.push(prefix.trim_end_matches('_').to_owned());
    }

    fn visit(&mut self, visit: &mut impl FnMut(&mut f64)) {
        visit(self);
    }
}

macro_rules! summed {
    ($(#[$note:meta])* $name:ident { $($(#[$field_note:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$note])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign)]
        pub struct $name { $($(#[$field_note])* pub $field: $type),* }

        impl $crate::plumbing::sums::Summed for $name {
            fn add_names(prefix: &str, names: &mut Vec<String>) {
                $(<$type as $crate::plumbing::sums::Summed>::add_names(&format!("{prefix}{}_", stringify!($field)), names);)*
            }

            fn visit(&mut self, visit: &mut impl FnMut(&mut f64)) {
                $($crate::plumbing::sums::Summed::visit(&mut self.$field, visit);)*
            }
        }
    };
}
pub(crate) use summed;

/// Rounds one share after another, so that the rounded ones add up to the rounded whole.
#[derive(Clone, Copy, Default)]
pub struct Rounding {
    exact: f64,
    given: f64,
}

impl Rounding {
    pub fn next(&mut self, share: f64) -> f64 {
        self.exact += share;
        let total = self.exact.round();
        total - std::mem::replace(&mut self.given, total)
    }
}
