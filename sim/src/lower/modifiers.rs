//! The dotted words after an opcode. Lowering takes those it understands, and any left over are an error.

use super::Lowered;
use crate::float::Rounding;
use crate::ptx::Type;

pub(super) struct Modifiers<'a>(Vec<&'a str>);

impl<'a> Modifiers<'a> {
    /// The opcode and modifiers of a mnemonic.
    pub fn split(mnemonic: &'a str) -> (&'a str, Modifiers<'a>) {
        let mut words = mnemonic.split('.');
        (words.next().unwrap_or_default(), Modifiers(words.collect()))
    }

    pub fn names_a_float(&self) -> bool {
        self.0.iter().filter_map(|word| Type::from_name(word)).any(|ty| ty.format().is_some())
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.choice(&[(name, ())]).is_some()
    }

    /// Takes the first modifier that is in `table`.
    pub fn choice<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        let value_of =
            |word: &str| table.iter().find(|(name, _)| *name == word).map(|(_, value)| *value);
        let position = self.0.iter().position(|word| value_of(word).is_some())?;
        value_of(self.0.remove(position))
    }

    pub fn required_choice<T: Copy>(&mut self, table: &[(&str, T)]) -> Lowered<T> {
        self.choice(table).ok_or_else(|| needs(table.iter().map(|(name, _)| *name)))
    }

    /// Takes the first modifier that is among the space-separated `names`.
    pub fn any_of(&mut self, names: &str) -> Option<&'a str> {
        let position = self.0.iter().position(|word| names.split(' ').any(|name| name == *word))?;
        Some(self.0.remove(position))
    }

    pub fn require(&mut self, names: &str) -> Lowered<&'a str> {
        self.any_of(names).ok_or_else(|| needs(names.split(' ')))
    }

    /// Takes the first type among the space-separated `names`.
    pub fn ty(&mut self, names: &str) -> Lowered<Type> {
        Type::from_name(self.require(names)?).ok_or_else(|| needs(names.split(' ')))
    }

    pub fn rounding(&mut self) -> Option<Rounding> {
        use Rounding::{Down, NearestEven, TowardZero, Up};
        self.choice(&[("rn", NearestEven), ("rz", TowardZero), ("rm", Down), ("rp", Up)])
    }

    pub fn integer_rounding(&mut self) -> Option<Rounding> {
        use Rounding::{Down, NearestEven, TowardZero, Up};
        self.choice(&[("rni", NearestEven), ("rzi", TowardZero), ("rmi", Down), ("rpi", Up)])
    }

    /// Takes all that are left, for an instruction that gives their order a meaning.
    pub fn take_rest(&mut self) -> Vec<&'a str> {
        std::mem::take(&mut self.0)
    }

    pub fn finish(&self) -> Lowered {
        self.0
            .first()
            .map_or(Ok(()), |word| Err(format!("unknown or misplaced modifier `.{word}`")))
    }
}

fn needs<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("needs one of .{}", names.collect::<Vec<_>>().join(" ."))
}
